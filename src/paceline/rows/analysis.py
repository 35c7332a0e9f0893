"""The details of a scored split that the report shows and that `compare` pairs up."""

import base64
import contextlib
import io
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.data.cells.text import as_text
from paceline.errors import PacelineError, shorten
from paceline.metrics import intervals
from paceline.metrics.texts import rouge
from paceline.rows.dataset import Sources
from paceline.rows.decisions import Arrays, Decision
from paceline.rows.heads.classes import NO_LABEL, CategoryLabels, MultiLabels, NumberLabels
from paceline.rows.inputs.image import Images
from paceline.rows.inputs.words import Sentences
from paceline.rows.layout import Layout, Piece
from paceline.rows.scoring import Scoreboard, Verdict

MISTAKES = 10
SHOWN_INPUTS = 16
PLOTTED_POINTS = 600
THUMBNAIL = 96
LABEL_BINS = 10
LEAST_CONFIDENCES = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Sample:
    """The heads' outputs and labels for some rows, without the inputs."""

    outputs: Arrays
    batch: Arrays

    @staticmethod
    def of(outputs: Arrays, batch: Arrays, layout: Layout) -> "Sample":
        def of_heads(arrays: Arrays) -> Arrays:
            return {key: array for key, array in arrays.items() if key.rpartition("/")[0] in layout.heads}

        return Sample(of_heads(outputs), of_heads(batch) | {"rows": batch["rows"]})

    @staticmethod
    def joined(samples: list["Sample"]) -> "Sample":
        def join(key: str, parts: list[np.ndarray]) -> np.ndarray:
            if len({part.shape[1:] for part in parts}) > 1:
                width = max(part.shape[1] for part in parts)
                mode: Any = (
                    {"mode": "edge"}
                    if key.endswith("/written")
                    else {"constant_values": NO_LABEL * key.endswith("/ids")}
                )
                parts = [np.pad(part, ((0, 0), (0, width - part.shape[1])), **mode) for part in parts]
            return np.concatenate(parts)

        first = samples[0]
        return Sample(
            {key: join(key, [sample.outputs[key] for sample in samples]) for key in first.outputs},
            {key: join(key, [sample.batch[key] for sample in samples]) for key in first.batch},
        )


def analyse_rows(
    board: Scoreboard,
    sample: Sample,
    judged: tuple[dict[str, Decision], dict[str, Verdict]],
    sources: Sources,
    split: str,
    outputs_for: Callable[[np.ndarray], Arrays],
) -> dict[str, Any]:
    layout, (decisions, verdicts), rows = board.decider.layout, judged, sample.batch["rows"]
    in_order, heads = np.argsort(rows), {}
    for name, verdict in verdicts.items():
        if not verdict.labelled.any():
            continue
        codec, decision, at = layout.heads[name], decisions[name], in_order[verdict.labelled[in_order]]
        batch = {
            key.rpartition("/")[2]: array[at]
            for key, array in sample.batch.items()
            if key.startswith(f"{name}/")
        }
        chosen, confidence = np.asarray(decision.chosen)[at], decision.confidence()
        confidence = None if confidence is None else confidence[at]
        merits = verdict.merit[at]
        if isinstance(codec, CategoryLabels | MultiLabels):
            assert confidence is not None
            details = _classes(codec, board.sums.heads[name], batch, chosen, confidence, merits)
            if isinstance(codec, MultiLabels) and decision.log_chances is not None:
                details["calibration"] = _label_bins(np.exp(decision.log_chances[at]), batch["labels"] > 0)
            wrong = np.flatnonzero(merits < 1)
            shown = wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]]
            labels = codec.spell(chosen[shown])
        elif isinstance(codec, NumberLabels):
            details = _numbers(codec, batch["values"], chosen)
            shown = np.argsort(merits, kind="stable")[:MISTAKES]
            labels = chosen[shown].tolist()
        else:
            details, shown = _texts(batch, chosen, merits), np.arange(min(MISTAKES, len(at)))
            labels = chosen[shown].tolist()
        examples = [
            {
                "row": int(rows[at[i]]),
                "predicted": label,
                "confidence": None if confidence is None else float(confidence[i]),
            }
            for i, label in zip(shown, labels, strict=True)
        ]
        paired = {"rows": rows[at].tolist(), "merits": [float(f"{merit:.6g}") for merit in merits]}
        heads[name] = {"type": board.decider.heads[name].type, **details, "examples": examples, **paired}

    documents = layout.of_kind(Sentences)
    attended = rows[in_order[:2]] if documents else rows[:0]
    fetched = sources.fetch(
        split, [*attended.tolist(), *(e["row"] for head in heads.values() for e in head["examples"])]
    )
    for name, head in heads.items():
        for example in head["examples"]:
            piece = fetched[example["row"]]
            example |= {"place": piece.place(0), "truth": _text(piece, name), **_inputs(piece, layout)}
    return {
        "heads": heads,
        "attention": _attention(documents, attended, fetched, outputs_for) if documents else [],
    }


def _classes(
    codec: CategoryLabels | MultiLabels,
    scores: Any,
    batch: Arrays,
    chosen: np.ndarray,
    confidence: np.ndarray,
    merits: np.ndarray,
) -> dict[str, Any]:
    commonest = int(np.argmax(codec.counts))
    ranked = (merits == 1)[np.argsort(-confidence, kind="stable")]
    cuts = np.unique(np.linspace(1, len(ranked), 50).astype(int))
    details = {
        "classes": codec.classes,
        "counts": {
            "hits": scores.hits.tolist(),
            "predicted": scores.predicted.tolist(),
            "actual": scores.actual.tolist(),
        },
        "coverage": [[n / len(ranked), float(ranked[:n].mean())] for n in cuts.tolist()],
        "abstaining": [
            [least, float(kept.mean()), float((merits[kept] == 1).mean())]
            for least in LEAST_CONFIDENCES
            if (kept := confidence >= least).any()
        ],
        "trivial": f'always "{codec.classes[commonest]}"',
    }
    if isinstance(codec, MultiLabels):
        truth, constant = batch["labels"] > 0, np.zeros_like(chosen)
        constant[:, commonest] = True
        return details | {
            "intervals": intervals.multilabel(truth, chosen),
            "baseline": intervals.multilabel_scores(truth, constant),
        }
    truth = batch["ids"]
    pairs = Counter(zip(truth[truth >= 0].tolist(), chosen[truth >= 0].tolist(), strict=True))
    return details | {
        "confusion": [[*pair, count] for pair, count in pairs.most_common()],
        "calibration": scores.bins.tolist(),
        "intervals": intervals.category(truth, chosen, scores),
        "baseline": intervals.category_scores(truth, np.full_like(chosen, commonest)),
    }


def _label_bins(chances: np.ndarray, truth: np.ndarray) -> list[list[float]]:
    """Over every label of every row: each bin's size, its labels that are present, and its summed chances."""
    chances = np.nan_to_num(chances)
    return [
        np.histogram(chances, LABEL_BINS, (0, 1), weights=w)[0].tolist() for w in (None, 1.0 * truth, chances)
    ]


def _numbers(codec: NumberLabels, truth: np.ndarray, chosen: np.ndarray) -> dict[str, Any]:
    step = 1 + len(truth) // PLOTTED_POINTS
    counts, edges = np.histogram(np.nan_to_num(chosen - truth), 30)
    return {
        "points": np.stack([truth, chosen], 1)[::step].tolist(),
        "residuals": {"counts": counts.tolist(), "edges": edges.tolist()},
        "intervals": intervals.number(truth, chosen),
        "baseline": intervals.number_scores(truth, np.full_like(truth, codec.mean)),
        "trivial": "the training mean",
    }


def _texts(batch: Arrays, written: np.ndarray, merits: np.ndarray) -> dict[str, Any]:
    words = round(float(np.mean([len(text.split()) for text in batch["label_text"]])))
    openings = [" ".join(text.split()[:words]) for text in batch["source_text"]]
    subsequences = np.array([rouge(*pair)[1] for pair in zip(batch["label_text"], written, strict=True)])
    return {
        "intervals": {"rouge_1": intervals.of_mean(merits), "rouge_l": intervals.of_mean(subsequences)},
        "baseline": intervals.text_scores(batch["label_text"].tolist(), openings),
        "trivial": f"the source's first {words} words",
    }


def _text(piece: Piece, name: str, width: int = 300) -> str:
    return shorten(" ".join((as_text(piece.cells(name).array)[0].as_py() or "").split()), width)


def _inputs(piece: Piece, layout: Layout) -> dict[str, Any]:
    from PIL import Image

    pictures, thumbnails = layout.of_kind(Images), []
    for name, codec in pictures.items():
        with contextlib.suppress(PacelineError):
            pixels = np.asarray(codec.encode(piece.cells(name))["pixels"])[0]
            image, file = Image.fromarray(pixels[..., 0] if codec.channels == 1 else pixels), io.BytesIO()
            image.thumbnail((THUMBNAIL, THUMBNAIL))
            image.save(file, "JPEG", quality=85)
            thumbnails.append(base64.b64encode(file.getvalue()).decode())
    shown = [name for name in layout.inputs if name not in pictures][:SHOWN_INPUTS]
    return {"inputs": {name: _text(piece, name) for name in shown}, "thumbnails": thumbnails}


def _attention(
    documents: dict[str, Sentences],
    rows: np.ndarray,
    fetched: dict[int, Piece],
    outputs_for: Callable[[np.ndarray], Arrays],
) -> list[dict[str, Any]]:
    outputs, shown = outputs_for(rows), []
    for name, codec in documents.items():
        for i, row in enumerate(rows.tolist() if f"{name}/word_attention" in outputs else []):
            sentences = codec.split(fetched[row].cells(name).texts()[0])
            weights = zip(
                sentences,
                outputs[f"{name}/sentence_attention"][i],
                outputs[f"{name}/word_attention"][i],
                strict=False,
            )
            parts = [
                [float(share), list(zip(words, own.tolist(), strict=False))]
                for (_, words), share, own in weights
            ]
            shown.append({"place": fetched[row].place(0), "sentences": parts})
    return shown
