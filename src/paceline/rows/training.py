"""Training a model of rows: fitting its members, weighting them, and analysing the ensemble.

Only a run that has a network imports torch.
"""

import hashlib
from dataclasses import asdict, replace
from functools import partial

from paceline import process, storage
from paceline.config.blend import NETWORK
from paceline.engine.state import Progress
from paceline.errors import PacelineError
from paceline.rows.analysis import report_data, segments
from paceline.rows.analysis.baselines import add_naive_baselines
from paceline.rows.data import overlaps, seen_rows
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.process import FitResult
from paceline.rows.ensemble.scheduler import MemberScheduler
from paceline.rows.ensemble.scorer import EnsembleScorer
from paceline.rows.ensemble.validation import ScoredSplit
from paceline.rows.ensemble.weights import WeightedEnsemble
from paceline.rows.models import stored
from paceline.rows.models.registry import get_member
from paceline.rows.scoring import label_issues
from paceline.rows.scoring.out_of_fold import serialize_decisions, serialize_predictions
from paceline.run.folder import HELD_OUT, LABEL_ISSUES, OUT_OF_FOLD, SEEN_ROWS, Result
from paceline.run.record import Analysis, keep_headlines
from paceline.run.session import FitRecord, Outcome, Session


def fit(prepared: PreparedRows, scheduler: MemberScheduler, session: Session) -> Result:
    """Train the network if there is one, wait for the other members, and finish the run."""
    if not get_member(NETWORK).is_needed(prepared.config):
        return _fit_without_network(prepared, scheduler, session)
    with process.freeze_imports():
        from paceline.rows.ensemble.network_training import RowNetwork, train_beside_members
        from paceline.run.trainer import NetworkTrainer

    trainer = NetworkTrainer(session, partial(RowNetwork, prepared, scheduler))
    train_beside_members(trainer, scheduler)
    model, record = trainer.load_final_weights()
    results, scorer = scheduler.wait(session.ranks, record.progress, session.watcher), trainer.network.scorer
    if not results:
        outcome = _conclude(scorer, trainer.network.validate_alone(record.progress))
        return session.finish(model, outcome, record)
    seconds = sum(record.progress.seconds.get(activity, 0.0) for activity in ("input", "steps", "validation"))
    return session.finish(model, _conclude_ensemble(scorer, results, {NETWORK: seconds}), record)


def _fit_without_network(prepared: PreparedRows, scheduler: MemberScheduler, session: Session) -> Result:
    if session.opened.is_extended:
        raise PacelineError(
            f"{storage.redact(session.folder.location)}: this run has no network, so it has no steps to "
            "extend. Train it again in another folder, with other settings under blend."
        )
    session.begin(session.opened.identity)
    session.ranks.from_first(lambda: session.records.rewrite(b""))
    progress = Progress([0], seconds={"preparation": session.elapsed_seconds})
    results = scheduler.wait(session.ranks, progress, session.watcher)
    outcome = _conclude_ensemble(EnsembleScorer(prepared, session.ranks, None), results, {})
    digest = hashlib.sha256(outcome.model_files[stored.ARRAYS]).hexdigest()
    return session.finish(prepared.unfitted_model(), outcome, FitRecord(digest, progress))


def _conclude_ensemble(
    scorer: EnsembleScorer, results: list[FitResult], seconds: dict[str, float]
) -> Outcome:
    """Fit the members' weights, and score the ensemble. `seconds` has the network's training time."""
    ensemble = scorer.fit_ensemble(results)
    for result in results:
        seconds[result.member] = seconds.get(result.member, 0.0) + result.seconds
    return replace(_conclude(scorer, ensemble.valid, ensemble), members=ensemble.member_summaries(seconds))


def _conclude(
    scorer: EnsembleScorer, valid: ScoredSplit | None, ensemble: WeightedEnsemble | None = None
) -> Outcome:
    """Score the test file, and collect the files that the model and the run keep."""
    prepared = scorer.prepared
    members = ensemble.members(prepared.is_cross_validated("valid")) if ensemble else []
    postprocessor = valid.evaluator.postprocessor if valid else scorer.uncalibrated
    test = scorer.predict("test", members).score(postprocessor)[0] if "test" in prepared.splits else None
    postprocessor.warn_of_shortfalls()
    outcome = Outcome(
        postprocessor.calibration.to_json() if valid else {},
        valid.scores() if valid else None,
        test.scores() if test else None,
        model_files=stored.to_files(members),
    )
    if not scorer.ranks.is_first:
        return outcome
    sample = valid.sample if valid else None
    issues = valid.label_issues.ranked_issues() if valid and valid.label_issues else []
    run_files = {HELD_OUT: serialize_predictions(sample.predicted)} if sample else {}
    run_files[SEEN_ROWS] = seen_rows.to_file(overlaps.records_of(prepared))
    if valid and valid.decisions:
        run_files[OUT_OF_FOLD] = serialize_decisions(valid.decisions, len(prepared.encoded["train"].usable))
    if valid and prepared.splits["valid"].rows is prepared.splits["train"].rows:
        run_files[LABEL_ISSUES] = label_issues.to_file(issues)
    return replace(
        outcome,
        analyse=partial(_analyse, scorer, valid, test, issues, ensemble.earning_members if ensemble else []),
        model_files=outcome.model_files | report_data.model_files(prepared, sample),
        run_files=run_files,
    )


def _analyse(
    scorer: EnsembleScorer,
    valid: ScoredSplit | None,
    test: ScoredSplit | None,
    issues: list[label_issues.LabelIssue],
    members: list[stored.FittedMember],
) -> Analysis:
    """Compute the report's data, from the test split if there is one and otherwise from validation."""
    prepared, dataset = scorer.prepared, scorer.prepared.dataset
    findings = [*dataset.findings(list(prepared.config.inputs)), *overlaps.findings(prepared)]
    warnings = [asdict(finding) for finding in findings]
    split, scored = ("test", test) if test else ("valid", valid)
    if not (scored and scored.sample):
        return {"warnings": warnings, "heads": {}}
    table, collate = prepared.splits[split].table, prepared.preprocessor.collator(prepared.arrays(split))
    details = report_data.analyse(
        scored.evaluator,
        scored.sample,
        partial(dataset.fetch, table),
        lambda rows: scorer.network(None)(collate(rows)) if scorer.network else {},
        prepared.is_cross_validated(split),
    )
    add_naive_baselines(details["heads"], prepared, split)
    details["segments"] = segments.score_input_segments(prepared, split, scored.evaluator, scored.sample)
    if prepared.config.data.time:
        details |= segments.score_periods(prepared, split, scored.evaluator, scored.sample)
    if test and valid and valid.sample:
        details["valid"] = keep_headlines(
            report_data.analyse_scores(valid.evaluator, valid.sample, prepared.is_cross_validated("valid"))
        )
    if overlap := prepared.overlaps.get(split):
        scored_rows = scored.sample.predicted.batch["rows"]
        details["seen_rows"] = scored_rows[overlap.either[scored_rows]].tolist()
    details["train_rows"] = len(prepared.splits["train"].rows)
    if valid:
        fetch = partial(dataset.fetch, prepared.splits["valid"].table)
        details["doubted"] = report_data.label_issue_examples(issues, prepared.preprocessor, fetch)
        details["importance"] = report_data.held_out_importance(
            prepared, valid.evaluator.postprocessor, scorer.predictors(members), fetch
        )
    return {"warnings": warnings, "split": split, "content": dataset.tables[table].fingerprint(), **details}
