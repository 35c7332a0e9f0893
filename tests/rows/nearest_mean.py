"""A member in one file, as a contributor would write it: it scores each class by the distance to its mean."""

import numpy as np

from paceline.config.search import Range
from paceline.config.section import Positive, Section
from paceline.rows.models.base import ArrayMember


class Settings(Section):
    scale: Positive = 1.0


class NearestMean(ArrayMember):
    name, Settings = "nearest", Settings

    def search_space(self, settings):
        return {"scale": Range(low=0.1, high=10.0, log=True)}

    def settings_within(self, settings, trial, budget):
        return {"scale": 2.0} if trial(budget.rows, {})[0] else {}

    def fit(self, problem, settings, context):
        points, classes = problem.features.numbers[..., 1], problem.targets.values
        fits = (problem.train_indices(fit) for fit in range(problem.folds.fits))
        means = [classes[rows].T @ points[rows] / classes[rows].sum(0)[:, None] for rows in fits]
        return {"means": np.array(means), "scale": np.array([settings.scale])}

    def predict(self, tensors, features, fits):
        gaps = features.numbers[None, :, None, :, 1] - tensors["means"][list(fits), None]
        return -tensors["scale"] * np.square(gaps).sum(-1).mean(0)


MEMBER = NearestMean()
