"""What a user would pick instead, on one set of the suite. It needs nothing of Paceline's environment.

    python benchmarks/rivals.py RIVAL SUITE_FOLDER SET_NAME OUT.csv

OUT.csv has a column of scores for each class, or the one column `value`, for the set's test rows.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def with_date_parts(train, test):
    """As anyone would prepare dates for trees."""
    train, test = train.copy(), test.copy()
    for name in train.select_dtypes(exclude="number"):
        if train[name].dropna().astype(str).str.match(r"\d{1,4}[-/]\d{1,2}[-/]\d{1,4}").all():
            for frame in (train, test):
                moments = pd.to_datetime(frame.pop(name)).dt
                for part in ("year", "dayofyear", "weekday", "hour"):
                    frame[f"{name} {part}"] = getattr(moments, part)
    return train, test


def categorical(train, test):
    train, test = with_date_parts(train, test)
    for name in train.select_dtypes(exclude="number"):
        train[name] = train[name].astype("category")
        test[name] = test[name].astype(train[name].dtype)
    numbered = [f"column_{i}" for i in range(train.shape[1])]  # LightGBM refuses some characters in names
    return train.set_axis(numbered, axis=1), test.set_axis(numbered, axis=1)


def answers(model, test, regress):
    if regress:
        return pd.DataFrame({"value": model.predict(test)})
    return pd.DataFrame(model.predict_proba(test), columns=model.classes_)


def lightgbm(train, y, test, regress):
    import lightgbm as lgb

    train, test = categorical(train, test)
    model = (lgb.LGBMRegressor if regress else lgb.LGBMClassifier)(verbose=-1, n_jobs=CORES)
    return answers(model.fit(train, y), test, regress)


def catboost(train, y, test, regress):
    import catboost as cb

    train, test = with_date_parts(train, test)
    names = list(train.select_dtypes(exclude="number"))
    train, test = (
        frame.fillna(dict.fromkeys(names, "")).astype(dict.fromkeys(names, str)) for frame in (train, test)
    )
    kind = cb.CatBoostRegressor if regress else cb.CatBoostClassifier
    model = kind(cat_features=names, verbose=0, thread_count=CORES, allow_writing_files=False)
    return answers(model.fit(train, y), test, regress)


def autogluon(train, y, test, regress):
    """Its default preset, medium quality, with at most a minute."""
    from autogluon.tabular import TabularPredictor

    kind = "regression" if regress else "binary" if y.nunique() == 2 else "multiclass"
    metric = {"regression": "rmse", "binary": "roc_auc", "multiclass": "log_loss"}[kind]
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor(y.name, problem_type=kind, eval_metric=metric, path=folder, verbosity=0)
        model.fit(train.assign(**{y.name: y}), time_limit=60, num_cpus=CORES)
        return pd.DataFrame({"value": model.predict(test)}) if regress else model.predict_proba(test)


def joined(frame):
    return frame.fillna("").astype(str).agg(" ".join, axis=1)


def margins(model, features):
    scores = model.decision_function(features)
    return pd.DataFrame(scores if scores.ndim == 2 else np.c_[-scores, scores], columns=model.classes_)


def tf_idf(train, y, test, regress):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union
    from sklearn.svm import LinearSVC

    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    return margins(
        LinearSVC().fit(features.fit_transform(joined(train)), y), features.transform(joined(test))
    )


def minilm(train, y, test, regress):
    import torch
    from sklearn.linear_model import LogisticRegressionCV
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)

    def embedded(texts):
        for start in range(0, len(texts), 64):
            batch = tokenizer(texts[start : start + 64], padding=True, truncation=True, return_tensors="pt")
            with torch.no_grad():
                sums = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
            yield torch.nn.functional.normalize(sums).numpy()

    known, asked = (np.concatenate(list(embedded(joined(frame).tolist()))) for frame in (train, test))
    return margins(LogisticRegressionCV(Cs=np.logspace(0, 3, 7), max_iter=1000).fit(known, y), asked)


RIVALS = {"lightgbm": lightgbm, "catboost": catboost, "autogluon": autogluon, "tf-idf": tf_idf}


def load(suite, name):
    entry = next(entry for entry in json.loads((suite / "index.json").read_text()) if entry["name"] == name)
    regress = entry["kind"].endswith("regression")
    options = {
        "keep_default_na": False,
        "na_values": [""],
        "dtype": None if regress else {entry["target"]: str},
    }
    train, test = (pd.read_csv(suite / name / f"{split}.csv", **options) for split in ("train", "test"))
    return train[entry["inputs"]], train[entry["target"]], test[entry["inputs"]], regress


if __name__ == "__main__":
    rival, suite, name, out = sys.argv[1:]
    RIVALS[rival](*load(Path(suite), name)).to_csv(out, index=False)
