"""What a user would pick instead: TF-IDF with a linear model for text, and LightGBM for tables.

Each trains on all of a training file, and prints its scores on another file as JSON.

    python -m benchmarks.peers tf-idf train.csv test.csv --input text --target intent
"""

import argparse
import json

import numpy as np
import pandas


def tf_idf(train: pandas.DataFrame, test: pandas.DataFrame, options: argparse.Namespace) -> dict[str, float]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union
    from sklearn.svm import LinearSVC

    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    x, later = features.fit_transform(train[options.input]), features.transform(test[options.input])
    if options.multilabel:
        valid = pandas.read_csv(options.multilabel, keep_default_na=False)
        matrices = [x, features.transform(valid[options.input]), later]
        return thresholded(
            matrices, [frame[options.target[0]] for frame in (train, valid, test)], options.target[0]
        )
    return {
        f"{name}/accuracy": LinearSVC().fit(x, train[name]).score(later, test[name])
        for name in options.target
    }


def thresholded(matrices: list, columns: list[pandas.Series], name: str) -> dict[str, float]:
    """A logistic regression for each label, with the threshold that is best on the validation file."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score

    train, valid, test = (column.str.get_dummies("|") for column in columns)
    predicted, thresholds = [], np.arange(0.05, 0.65, 0.05)
    for label in train:
        model = LogisticRegression(solver="liblinear").fit(matrices[0], train[label])
        tuning, later = (model.predict_proba(matrix)[:, 1] for matrix in matrices[1:])
        predicted.append(later > max(thresholds, key=lambda t: f1_score(valid[label], tuning > t)))
    truth = test[train.columns].to_numpy()
    return {
        f"{name}/{kind}_f1": f1_score(truth, np.transpose(predicted), average=kind)
        for kind in ("micro", "macro")
    }


def boosted(train: pandas.DataFrame, test: pandas.DataFrame, options: argparse.Namespace) -> dict[str, float]:
    import lightgbm
    from sklearn.metrics import roc_auc_score, root_mean_squared_error

    (name,) = options.target
    y, truth = train.pop(name), test.pop(name)
    for column in train.select_dtypes(exclude="number"):
        train[column] = train[column].astype("category")
        test[column] = test[column].astype(train[column].dtype)
    if pandas.api.types.is_numeric_dtype(y):
        return {
            f"{name}/rmse": root_mean_squared_error(
                truth, lightgbm.LGBMRegressor(verbose=-1).fit(train, y).predict(test)
            )
        }
    model = lightgbm.LGBMClassifier(verbose=-1).fit(train, y)
    area = roc_auc_score(truth, model.predict_proba(test)[:, 1])
    return {f"{name}/accuracy": model.score(test, truth), f"{name}/roc_auc": area}


PEERS = {"tf-idf": tf_idf, "lightgbm": boosted}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("files", nargs=2)
    parser.add_argument("--input")
    parser.add_argument("--target", action="append", required=True)
    parser.add_argument("--multilabel", metavar="VALIDATION_FILE")
    arguments = parser.parse_args()
    frames = [pandas.read_csv(path, keep_default_na=arguments.peer == "lightgbm") for path in arguments.files]
    print(json.dumps(PEERS[arguments.peer](*frames, arguments)))
