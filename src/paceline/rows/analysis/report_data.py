"""The details of a scored split that the report shows and that `compare` pairs up."""

from collections.abc import Callable

import numpy as np

from paceline import seeds, storage
from paceline.errors import shorten
from paceline.metrics.intervals import Sampling, estimate_ratio
from paceline.rows.analysis import conformal
from paceline.rows.analysis.drift.tally import summarise_training
from paceline.rows.analysis.example_row import build_example_file
from paceline.rows.analysis.explain import importance
from paceline.rows.analysis.explain.attributions import build_background_file
from paceline.rows.analysis.explain.perturb import take_rows
from paceline.rows.columns.base import Dense, Predictor, of_column
from paceline.rows.columns.head_base import SHOWN_EXAMPLES, OutputOptions, ScoredRows, weights_of
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.presets import Preset
from paceline.rows.columns.row_chunk import Fetch, RowChunk
from paceline.rows.data.independence import sampling_of
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.scoring.evaluator import Evaluator, ScoredBatch
from paceline.rows.scoring.label_issues import LabelIssue
from paceline.rows.scoring.postprocess import Postprocessor
from paceline.run.record import Analysis, AttentionExample, Example, HeadDetails, Importance
from paceline.run.saved import Files

SHOWN_INPUTS = 16
SHOWN_CHARACTERS = 300
ATTENTION_ROWS = 2
BACKGROUND_ROWS = 2_000
MAX_INPUTS = 400


def analyse(
    evaluator: Evaluator,
    sample: ScoredBatch,
    fetch: Fetch,
    outputs_for: Callable[[np.ndarray], Dense],
    cross_validated: bool,
) -> Analysis:
    """Return a split's report data: each head's details, its examples' text, and a few rows' attention."""
    preprocessor, batch = evaluator.postprocessor.preprocessor, sample.predicted.batch
    analysis = analyse_scores(evaluator, sample, cross_validated)
    attention_rows = np.sort(batch["rows"])[:ATTENTION_ROWS]
    heads = analysis["heads"]
    example_rows = [example["row"] for head in heads.values() for example in head["examples"]]
    fetched = fetch(attention_rows.tolist() + example_rows)
    for name, head in heads.items():
        for example in head["examples"]:
            chunk = fetched[example["row"]]
            example.update(_format_example(chunk, name, preprocessor))
            example.update(preprocessor.heads[name].describe_example(chunk.cells(name), example["predicted"]))
    outputs = outputs_for(attention_rows)
    attention: list[AttentionExample] = []
    for name, codec in preprocessor.codecs() if outputs else ():
        for i, chunk in enumerate(fetched[row] for row in attention_rows.tolist()):
            row_outputs = {part: array[i : i + 1] for part, array in of_column(outputs, name).items()}
            if sentences := codec.attention(chunk.cells(name), row_outputs):
                attention.append({"place": chunk.place(0), "sentences": sentences})
    return analysis | {"attention": attention}


def analyse_scores(evaluator: Evaluator, sample: ScoredBatch, cross_validated: bool = False) -> Analysis:
    """Return each head's details, with its scores' intervals and baselines."""
    batch = sample.predicted.batch
    in_order = np.argsort(batch["rows"])
    analysis: Analysis = {"heads": {}}
    for name, row_results in sample.results.items():
        indices = in_order[row_results.labelled[in_order]]
        if weights_of(of_column(batch, name))[indices].any():
            sampling = sampling_of(batch, indices, evaluator.sums.rows, cross_validated)
            analysis["heads"][name] = _describe_head(evaluator, sample, name, indices, sampling)
    if (matches := sample.exact_matches()) and matches[1].any():
        is_correct, weights = matches
        sampling = sampling_of(batch, np.arange(len(is_correct)), evaluator.sums.rows, cross_validated)
        estimate = estimate_ratio(weights * is_correct, weights)
        analysis["intervals"] = sampling.intervals({"all_right": estimate}, {})
    return analysis


def label_issue_examples(
    issues: list[LabelIssue], preprocessor: Preprocessor, fetch: Fetch
) -> dict[str, list[Example]]:
    """Return each head's first few suspected label errors, as examples for the report."""
    shown = {
        name: [issue for issue in issues if issue.head == name][:SHOWN_EXAMPLES]
        for name in preprocessor.heads
    }
    fetched = fetch(issue.row for head_issues in shown.values() for issue in head_issues)
    return {
        name: [
            {"row": issue.row, "predicted": issue.predicted, "confidence": issue.confidence}
            | _format_example(fetched[issue.row], name, preprocessor)
            for issue in head_issues
        ]
        for name, head_issues in shown.items()
        if head_issues
    }


def _describe_head(
    evaluator: Evaluator, sample: ScoredBatch, name: str, indices: np.ndarray, sampling: Sampling
) -> HeadDetails:
    """Return one head's report details, from the labelled rows at `indices` in the sample."""
    codec, batch = evaluator.postprocessor.preprocessor.heads[name], sample.predicted.batch
    decision = sample.decisions[name].only(indices)
    row_scores = sample.results[name].row_score[indices]
    rows = batch["rows"][indices]
    labels = take_rows(of_column(batch, name), indices)
    totals, calibration = evaluator.sums.heads[name], evaluator.postprocessor.head_calibrations[name]
    scored = ScoredRows(decision, labels, weights_of(labels), row_scores, totals, calibration)
    shown, details = codec.examples(scored), codec.details(scored)
    columns = codec.columns(decision.only(shown), OutputOptions())
    confidences = columns.get("confidence", np.full(len(shown), None))
    return {
        "type": evaluator.postprocessor.heads[name].type,
        **details,
        "intervals": sampling.intervals(codec.estimates(scored), details.get("baseline", {})),
        "examples": [
            {"row": row, "predicted": label, "confidence": confidence}
            for row, label, confidence in zip(
                rows[shown].tolist(), columns["predicted"].tolist(), confidences.tolist(), strict=True
            )
        ],
        "rows": rows.tolist(),
        "merits": _round_to_list(row_scores),
        "compared": {part: _round_to_list(array[indices]) for part, array in sample.compared(name).items()},
    }


def _round_to_list(values: np.ndarray) -> list[float]:
    """Return an array as a list, with floats rounded to six significant digits."""
    return (
        values.tolist() if values.dtype.kind == "i" else [float(f"{value:.6g}") for value in values.tolist()]
    )


def _format_example(chunk: RowChunk, head: str, preprocessor: Preprocessor) -> Example:
    """Return one row's location, true label, inputs and thumbnails, as the report shows them."""
    thumbnails_by_input = {
        name: codecs[0].thumbnails(chunk.cells(name)) for name, codecs in preprocessor.inputs.items()
    }
    texts = [name for name, thumbnails in thumbnails_by_input.items() if thumbnails is None][:SHOWN_INPUTS]
    images = [name for name, thumbnails in thumbnails_by_input.items() if thumbnails]
    cells = [chunk.cells(name).array[0].as_py() for name in images]
    return {
        "files": [shorten(storage.redact(cell), SHOWN_CHARACTERS) for cell in cells if isinstance(cell, str)],
        "place": chunk.place(0),
        "truth": chunk.shown(head, SHOWN_CHARACTERS)[0],
        "inputs": {name: chunk.shown(name, SHOWN_CHARACTERS)[0] for name in texts},
        "thumbnails": [thumbnail for images in thumbnails_by_input.values() for thumbnail in images or ()],
    }


def model_files(prepared: PreparedRows, valid: ScoredBatch | None) -> Files:
    """Return the model files for attributions, prediction intervals, drift and the demo page's example."""
    blocks, rng = prepared.preprocessor.blocks(), seeds.generator(prepared.config.train.seed, "conclusions")
    rows = prepared.splits["train"].rows
    sampled = rows[rng.choice(len(rows), min(len(rows), BACKGROUND_ROWS), replace=False)]
    sample = blocks.collator(prepared.arrays("train"))(sampled)
    error_models = {}
    for name, head in prepared.preprocessor.heads.items():
        is_scored = head.has_intervals and valid and name in valid.results
        if valid and is_scored and (error_model := conformal.fit_error_model(prepared, valid, name, rng)):
            error_models[name] = error_model
    typical = build_example_file(prepared.preprocessor, next(prepared.dataset.chunks("train")))
    files = build_background_file(prepared.preprocessor, sample) | conformal.to_files(error_models) | typical
    return files | summarise_training(prepared, valid.decisions if valid else {})


def held_out_importance(
    prepared: PreparedRows,
    postprocessor: Postprocessor,
    predictor_for_fold: Callable[[int], Predictor],
    fetch: Fetch,
) -> dict[str, Importance]:
    """Return each head's permutation importance on held-out rows, or nothing if it does not apply.

    `predictor_for_fold` gives a model that did not train on that fold.
    """
    preprocessor = prepared.preprocessor
    is_supported = any(head.supports_attribution for head in preprocessor.heads.values())
    if not is_supported or not 1 < len(preprocessor.inputs) <= MAX_INPUTS:
        return {}
    preset = Preset(prepared.config.preset)
    budget = importance.rows_per_input(preprocessor, preset.importance_predictions)
    rows = importance.sample_shuffled(prepared.splits["valid"].rows, budget).astype(np.int64)
    fold_ids, collate = prepared.parts("valid", rows), preprocessor.collator(prepared.arrays("valid"))
    batches = [
        importance.HeldOutBatch(collate(batch_rows) | {"rows": batch_rows}, predictor_for_fold(fold_id))
        for fold_id in np.unique(fold_ids).tolist()
        for batch_rows in np.array_split(
            rows[fold_ids == fold_id], -(-(fold_ids == fold_id).sum() // preprocessor.scoring_rows)
        )
    ]
    return importance.permutation_importance(postprocessor, batches, budget, fetch)
