"""Every feature through every interface, each beside the simplest alternative. The worst gaps come last.

    python -m benchmarks.features [FEATURE ...] [--size small|large]

The data is generated, so nothing was tuned for it, and only times are compared. To add a feature, write a
function that makes its data and one that fits its alternative, and add a line to `FEATURES`.
"""

import argparse
import base64
import contextlib
import gc
import http.client
import importlib
import json
import logging
import os
import pickle
import re
import subprocess
import sys
import tempfile
import timeit
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

SIZES = ("small", "large")
SHOWN_GAPS = 5
SERIES_DAYS, HORIZON, LAGS = 200, 14, 28


def make_table(rows, folder, is_number=False):
    random = np.random.default_rng(rows)
    x, kinds = random.lognormal(0, 0.5, (rows, 20)).round(3), random.zipf(1.5, (rows, 3)) % 30
    signal = x[:, 0] / x[:, 1] + np.sin(3 * x[:, 2]) + x[:, 3:9].mean(1) + kinds[:, 0] % 3
    signal += random.normal(0, 0.5, rows)
    columns = {f"x{i}": x[:, i] for i in range(20)} | {
        f"c{i}": pd.Categorical([f"k{k}" for k in kinds[:, i]]) for i in range(3)
    }
    return pd.DataFrame(
        columns | {"y": signal.round(3) if is_number else np.where(signal > 3.5, "yes", "no")}
    )


def make_texts(rows, folder, label="topic"):
    """Return texts of Zipf's words, a third of which depend on the row's topics."""
    random, letters = np.random.default_rng(rows), np.random.default_rng(0)
    words = np.array(["".join(letters.choice([*"aeioubdgklmnprst"], 3 + i % 6)) for i in range(20_000)])
    topics, ids = random.integers(8, size=(rows, 2)), random.zipf(1.2, (rows, 16))
    shifts = topics[:, random.integers(2 if label == "tags" else 1, size=16)] + 1
    texts = words[(ids + 997 * shifts * (random.random(ids.shape) < 0.3)) % len(words)]
    labels = {
        "topic": [f"t{a}" for a, _ in topics],
        "tags": ["|".join(sorted({f"t{a}", f"t{b}"})) for a, b in topics],
        "title": [" ".join(text[1:7:2]) for text in texts],
    }
    return pd.DataFrame({"text": [*map(" ".join, texts)], "y": labels[label]})


def make_spans(rows, folder):
    """Return texts in which a word is an entity if it starts with some letters, or follows one that does."""
    frame, kinds = make_texts(rows, folder), {"b": "person", "k": "place"}
    frame["y"] = [
        json.dumps(
            [
                {"start": found.start(), "end": found.end(), "label": kinds[found[0][0]]}
                for found in re.finditer(r"\bb\w+ \w+|\bk\w+", text)
            ]
        )
        for text in frame.text
    ]
    return frame


def make_series(rows, folder):
    random, days = np.random.default_rng(rows), np.arange(SERIES_DAYS)
    levels, phases = random.lognormal(3, 1, (2, rows // SERIES_DAYS, 1))
    walks = random.normal(0, 0.02, (len(levels), SERIES_DAYS)).cumsum(1)
    units = random.poisson(levels * np.exp(walks + 0.3 * np.sin(2 * np.pi * days / 7 + phases)))
    shops = np.repeat([f"shop {i}" for i in range(len(levels))], SERIES_DAYS)
    dates = np.tile((np.datetime64("2024-01-01") + days).astype(str), len(levels))
    return pd.DataFrame({"shop": shops, "date": dates, "y": units.ravel()})


def make_images(rows, folder):
    from PIL import Image

    random = np.random.default_rng(rows)
    labels, paths = random.integers(4, size=rows), [str(folder / f"{rows}-{i}.png") for i in range(rows)]
    for label, path in zip(labels, paths, strict=True):
        stripes = 60 * np.sin(np.arange(32) * (label + 1) / 3 + 6 * random.random())[:, None, None]
        Image.fromarray((stripes + random.normal(128, 30, (32, 32, 3))).clip(0, 255).astype("u1")).save(path)
    return pd.DataFrame({"image": paths, "y": [f"kind {label}" for label in labels]})


def fit_lightgbm(frame):
    import lightgbm

    model = (lightgbm.LGBMRegressor if frame.y.dtype.kind == "f" else lightgbm.LGBMClassifier)(verbose=-1)
    return partial(_predict_lightgbm, model.fit(_with_categories(frame.drop(columns="y")), frame.y))


def _predict_lightgbm(model, rows, explain=False):
    return model.predict(_with_categories(rows), pred_contrib=explain)


def _with_categories(rows):
    return rows if rows.c0.dtype == "category" else rows.astype({f"c{i}": "category" for i in range(3)})


def fit_tf_idf(frame, label="topic"):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    last = {"topic": LinearSVC(), "tags": OneVsRestClassifier(LinearSVC()), "title": KNeighborsClassifier(1)}
    labels = frame.y.str.get_dummies() if label == "tags" else frame.y
    return partial(_predict_column, make_pipeline(features, last[label]).fit(frame.text, labels), "text")


def fit_word_list(frame):
    pairs = (
        (text, span) for text, spans in zip(frame.text, frame.y, strict=True) for span in json.loads(spans)
    )
    return partial(_find_words, {text[span["start"] : span["end"]]: span["label"] for text, span in pairs})


def _find_words(labels, rows):
    words = (re.finditer(r"\w+", text) for text in rows.text)
    return np.array([json.dumps([(*w.span(), labels[w[0]]) for w in row if w[0] in labels]) for row in words])


def fit_lags(frame):
    """Fit LightGBM on the logs of the last four weeks, relative to their mean."""
    import lightgbm

    windows = np.lib.stride_tricks.sliding_window_view(_pivot(frame), LAGS + 1, 1).reshape(-1, LAGS + 1)
    windows = windows - windows[:, :-1].mean(1, keepdims=True)
    return partial(_forecast_lags, lightgbm.LGBMRegressor(verbose=-1).fit(windows[:, :-1], windows[:, -1]))


def _pivot(frame):
    return np.log1p(frame.pivot(index="shop", columns="date", values="y").to_numpy(float))


def _forecast_lags(model, rows):
    values = _pivot(rows)
    for _ in range(HORIZON):
        level = values[:, -LAGS:].mean(1)
        values = np.c_[values, level + model.booster_.predict(values[:, -LAGS:] - level[:, None])]
    return np.expm1(values[:, -HORIZON:])


def check_drift(reference, rows):
    """Return the p-value of a Kolmogorov-Smirnov or chi-squared test of each column."""
    from scipy import stats

    def test(old, new):
        if old.dtype.kind == "f":
            return stats.ks_2samp(old, new, method="asymp").pvalue
        return stats.chi2_contingency(pd.concat([old.value_counts(), new.value_counts()], axis=1).fillna(0))[
            1
        ]

    return [test(reference[name], rows[name]) for name in rows]


def fit_pixels(frame):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    model = make_pipeline(FunctionTransformer(_read_pixels), LogisticRegression())
    return partial(_predict_column, model.fit(frame.image, frame.y), "image")


def _read_pixels(paths):
    from PIL import Image

    return np.stack([np.asarray(Image.open(path)).ravel() / 255 for path in paths])


def _predict_column(model, column, rows):
    return model.predict(rows[column])


def fit_bigrams(frame):
    counts = defaultdict(Counter)
    for words in map(str.split, frame.text):
        for previous, word in zip(["", *words], words, strict=False):
            counts[previous][word] += 1
    return partial(_score_bigrams, counts, {word: after.total() for word, after in counts.items()})


def _score_bigrams(counts, totals, rows):
    pairs = (pair for words in map(str.split, rows.text) for pair in zip(["", *words], words, strict=False))
    return np.log([(counts[a][b] + 0.01) / (totals.get(a, 0) + 200) for a, b in pairs])


@dataclass(frozen=True)
class Feature:
    make: Callable
    alternative: str
    fit: Callable
    """This fits the alternative to a frame, and returns a function that predicts a frame."""
    rows: tuple[int, int]
    """These are the training rows of each size. Ten times as many are predicted. "One row" of a
    forecast is one series."""
    settings: dict = field(default_factory=lambda: {"target": "y"})
    estimator: str | None = None
    options: tuple[dict, ...] = ()
    """Each is a set of arguments of `predict` that is timed too."""


EXPLAIN = {"explain": True}
FEATURES = {
    "classes": Feature(
        make_table,
        "LightGBM",
        fit_lightgbm,
        (500, 20_000),
        estimator="PacelineClassifier",
        options=(EXPLAIN,),
    ),
    "numbers": Feature(
        partial(make_table, is_number=True),
        "LightGBM",
        fit_lightgbm,
        (500, 20_000),
        estimator="PacelineRegressor",
        options=({"interval": 0.9},),
    ),
    "text": Feature(make_texts, "TF-IDF", fit_tf_idf, (500, 10_000), estimator="PacelineClassifier"),
    "tags": Feature(
        partial(make_texts, label="tags"), "TF-IDF", partial(fit_tf_idf, label="tags"), (500, 10_000)
    ),
    "titles": Feature(
        partial(make_texts, label="title"),
        "the nearest text",
        partial(fit_tf_idf, label="title"),
        (200, 3_000),
    ),
    "spans": Feature(make_spans, "a word list", fit_word_list, (300, 3_000)),
    "forecasts": Feature(
        make_series,
        "LightGBM on lags",
        fit_lags,
        (1_000, 40_000),
        {"target": "y", "time": "date", "series": "shop", "horizon": HORIZON},
    ),
    "images": Feature(make_images, "logistic regression", fit_pixels, (100, 2_000)),
    "language": Feature(make_texts, "bigram counts", fit_bigrams, (300, 5_000), {"language": True}),
}


def run_alternative(action, name, source, model):
    """Be the alternative's command or its server, in a process of its own."""
    if action == "train":
        Path(model).write_bytes(pickle.dumps(FEATURES[name].fit(pd.read_csv(source))))
        return
    if action == "drift":
        print(check_drift(pd.read_csv(model), pd.read_csv(source)))
        return
    predict = pickle.loads(Path(model).read_bytes())
    if action != "serve":
        pd.DataFrame(predict(pd.read_csv(source))).to_csv(f"{model}.csv")
        return
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()
    app.post("/{_}")(lambda body=fastapi.Body(): predict(pd.DataFrame(*body.values())).tolist())  # noqa: B008
    uvicorn.run(app, port=0, access_log=False)


def measure(sides, repeats=1):
    """Return the median seconds of each side's calls. The first of several is a warm-up, and is left out."""
    return [
        median(timeit.repeat(side, gc.enable, number=1, repeat=repeats)[-max(1, repeats - 1) :])
        for side in sides
    ]


def run_process(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{arguments} failed:\n{done.stderr}")


@contextlib.contextmanager
def serving(arguments, action, rows):
    """Start a server on the loopback address, and yield a function that asks it to predict the rows."""

    def request():
        body = json.dumps({"history" if action == "forecast" else "rows": rows})
        connection.request("POST", f"/{action}", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if (answer := response.read()) and response.status != 200:
            sys.exit(f"{arguments} answered {answer!r}")

    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            port = next(
                found[1] for line in server.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line))
            )
            connection = http.client.HTTPConnection("127.0.0.1", int(port))
            yield request
        finally:
            server.terminate()


def compare(name, count, folder):
    """Yield each interface and action of one feature, with Paceline's seconds and the alternative's."""
    import paceline
    import paceline.sklearn
    from paceline.data.cache import use_cache_folder

    feature, is_language = FEATURES[name], "language" in FEATURES[name].settings
    action = "forecast" if "horizon" in feature.settings else "predict"
    train, new = feature.make(count, folder), feature.make(10 * count, folder)
    new, one = (
        (new, new.head(SERIES_DAYS)) if action == "forecast" else (new := new.drop(columns="y"), new.head(1))
    )
    files = {"train": folder / "train.csv", "new": folder / "new.csv"}
    for frame, path in zip((train, new), files.values(), strict=True):
        frame.to_csv(path, index=False)
        if is_language:
            path.with_suffix(".txt").write_text("\n".join(frame.text))
    ours = {key: path.with_suffix(".txt") if is_language else path for key, path in files.items()}
    as_input = (lambda rows: "\n".join(rows.text)) if is_language else (lambda rows: rows)
    as_frame = {} if is_language or action == "forecast" else {"as_frame": True}
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in feature.settings.items()]
    run, export, theirs = folder / "run", folder / "export", folder / "alternative"
    command = ["-m", "paceline"]
    other = ["-c", "import sys, benchmarks.features as f; f.run_alternative(*sys.argv[1:])"]

    def pair(interface, action, work, alternative, repeats=1):
        return interface, action, *measure([work, alternative], repeats)

    def commands(interface, action, arguments, *alternative):
        work = partial(run_process, *command, *arguments)
        return pair(interface, action, work, partial(run_process, *other, action, name, *alternative))

    yield commands("command", "train", ["train", ours["train"], *flags, "--out", run], files["train"], theirs)
    run_process(*command, "export", run, "-o", export)
    predict = pickle.loads(theirs.read_bytes())
    for interface, location in (("Python", run), ("export", export)):
        arguments = [action, location, ours["new"], "-o", folder / "out.csv"]
        yield commands("command" if location == run else "export", action, arguments, files["new"], theirs)
        apply = getattr(model := paceline.load(location), action)
        yield pair(interface, "one row", partial(apply, as_input(one)), partial(predict, one), 51)
        many = partial(apply, as_input(new), **as_frame)
        yield pair(interface, "many rows", many, partial(predict, new), 3 if "c0" in new else 1)
    if name == "classes":
        yield commands("command", "drift", ["drift", export, files["new"]], files["new"], files["train"])
        yield pair("Python", "drift", partial(model.drift, new), partial(check_drift, train, new))
    for options in feature.options:
        rows, known = new.head(count // 2), options if options == EXPLAIN else {}
        yield pair(
            "export", *options, partial(model.predict, rows, **options), partial(predict, rows, **known)
        )
    sent = rows = one.to_dict("records")
    if "image" in one:  # the server opens no path
        sent = [{"image": base64.b64encode(Path(rows[0]["image"]).read_bytes()).decode()}]
    with (
        serving([*command, "serve", export, "--port", 0], action, sent) as request,
        serving([*other, "serve", name, "", theirs], action, rows) as other_request,
    ):
        yield pair("server", "one row", request, other_request, 51)
    source, fit = ours["train"] if is_language else train, partial(feature.fit, train)
    with use_cache_folder(folder / "cache"):
        work = partial(paceline.train, source, out=folder / "python", progress=False, **feature.settings)
        yield pair("Python", "train", work, fit)
    if feature.estimator:
        estimator = getattr(paceline.sklearn, feature.estimator)()
        yield pair("scikit-learn", "train", partial(estimator.fit, train.drop(columns="y"), train.y), fit)
        yield pair("scikit-learn", "one row", partial(estimator.predict, one), partial(predict, one), 21)
        yield pair("scikit-learn", "many rows", partial(estimator.predict, new), partial(predict, new))


def compare_on_iris():
    from sklearn.datasets import load_iris
    from sklearn.ensemble import RandomForestClassifier

    from paceline.sklearn import PacelineClassifier

    models, data = (PacelineClassifier(preset="fast"), RandomForestClassifier()), load_iris(return_X_y=True)
    yield "scikit-learn", "train with `fast`", *measure([partial(model.fit, *data) for model in models], 8)


def main():
    from benchmarks import harness

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", nargs="*", help=f"some of iris, {', '.join(FEATURES)}; by default all")
    parser.add_argument("--size", choices=SIZES)
    options, gaps = parser.parse_args(), []
    logging.getLogger("paceline").setLevel("ERROR")
    harness.show_header("Feature", "Beside", "Interface", "Action", "Seconds", "The other's", "Ratio")

    def show(title, alternative, results):
        for interface, action, seconds, other_seconds in results:
            ratio = seconds / other_seconds
            times = f"{seconds:.3g}", f"{other_seconds:.3g}", f"{ratio:.2f}"
            harness.show_row(title, alternative, interface, action, *times)
            gaps.append((ratio, f"{title}, {interface}, {action}"))

    for name in options.features or ["iris", *FEATURES]:
        if name == "iris":
            show(name, "a random forest", compare_on_iris())
            continue
        for size, count in zip(SIZES, FEATURES[name].rows, strict=True):
            if options.size in (None, size):
                with tempfile.TemporaryDirectory() as folder:
                    os.environ["PACELINE_CACHE"] = f"{folder}/commands"
                    show(
                        f"{name}, {count:,} rows",
                        FEATURES[name].alternative,
                        compare(name, count, Path(folder)),
                    )
    print(
        "\nThe worst gaps:",
        *(f"{ratio:,.1f}: {where}" for ratio, where in sorted(gaps)[::-1][:SHOWN_GAPS]),
        sep="\n",
    )


if __name__ == "__main__":
    # Under its own name, so that the alternatives that it pickles can be loaded elsewhere.
    importlib.import_module("benchmarks.features").main()
