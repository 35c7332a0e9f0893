"""The global members that map a window to the whole horizon at once: a linear model and a small network.

The network is trained in NumPy, since importing torch would take about as long as fitting it.
"""

import itertools

import numpy as np

from paceline import seeds
from paceline.forecast.windows import Examples, FitSettings, GlobalMember, Windows
from paceline.rows.columns.features import Tensors

PENALTY = 100.0
WIDTH, BATCH, RATE, WEIGHT_DECAY, WARMUP = 128, 256, 4e-3, 0.05, 0.1
EPOCHS, FEWEST_STEPS, MOST_STEPS = 12, 250, 1_200
LARGEST_GRADIENT = 20.0


class LinearForecaster(GlobalMember):
    """A linear correction to the Theta forecast, which stays small where there is little to learn from."""

    name = "linear"

    def examples(self, windows: Windows, drawn: Examples, settings: FitSettings) -> Examples:
        return Examples(self.features(windows), drawn.targets - windows.theta, drawn.weights)

    def features(self, windows: Windows) -> np.ndarray:
        return np.c_[windows.features, np.ones_like(windows.zero)]

    def fit(self, examples: Examples, settings: FitSettings, context: object) -> Tensors:
        """Fit ridge regression, reweighted towards least absolute error unless the mean is wanted."""
        features, is_known = examples.features, ~np.isnan(examples.targets)
        targets = np.where(is_known, examples.targets, 0)
        weights = examples.weights * (is_known[:, -1] if is_known[:, -1].sum() > 100 else 1)
        for _ in range(3):
            weighted = features.T * weights
            gram = (weighted @ features).astype(float) + PENALTY * np.eye(features.shape[1])
            coefficients = np.linalg.solve(gram, weighted @ targets).astype(np.float32, "C")
            # A step that is not known yet takes the model's own forecast, so all steps share one solve.
            targets = np.where(is_known, targets, fitted := features @ coefficients)
            errors = np.abs(targets - fitted).sum(1) / is_known.sum(1).clip(1)
            weights = examples.weights * is_known.mean(1) / (1 if settings.is_mean else errors + 0.02)
            weights = (weights / (weights.mean() + 1e-30)).astype(np.float32)
        return {"coefficients": coefficients}

    def predict(self, tensors: Tensors, windows: Windows) -> np.ndarray:
        return windows.theta + self.features(windows) @ tensors["coefficients"]


class NetworkForecaster(GlobalMember):
    """Two hidden layers beside a linear map."""

    name = "network"

    def features(self, windows: Windows) -> np.ndarray:
        history = windows.history
        ticks = history.ticks(windows.series, windows.origins[:, None])
        angles = [history.step.phases(ticks, season) * [1, 2] for season in history.seasons]
        missing = np.isnan(windows.lags).mean(1, keepdims=True)
        extras = [missing, np.arcsinh(windows.zero) / 2, *map(np.sin, angles), *map(np.cos, angles)]
        return np.concatenate([windows.features, *extras], 1, dtype=np.float32)

    def fit(self, examples: Examples, settings: FitSettings, context: object) -> Tensors:
        """Fit with AdamW, on batches that are drawn by weight."""
        random, (rows, width) = seeds.generator(settings.seed, "network"), examples.features.shape
        horizon, is_known, targets = examples.targets.shape[1], ~np.isnan(examples.targets), examples.targets
        tensors: Tensors = {"skip": np.zeros((width, horizon), np.float32)}
        for layer, shape in enumerate(itertools.pairwise([width, WIDTH, WIDTH, horizon])):
            tensors[f"weight{layer}"] = (random.uniform(-1, 1, shape) / shape[0] ** 0.5).astype(np.float32)
            tensors[f"bias{layer}"] = np.zeros(shape[1], np.float32)
        moments = {name: np.zeros((2, *tensor.shape), np.float32) for name, tensor in tensors.items()}
        steps = int(min(max(FEWEST_STEPS, rows * EPOCHS / BATCH), 20 + MOST_STEPS * settings.effort))
        shares = examples.weights / examples.weights.sum(dtype=float)
        for step, batch in enumerate(random.choice(rows, (steps, BATCH), p=shares / shares.sum()), 1):
            activations, outputs = _run_network(tensors, examples.features[batch])
            errors = np.where(is_known[batch], outputs - targets[batch], 0)
            errors = errors.clip(-LARGEST_GRADIENT, LARGEST_GRADIENT) if settings.is_mean else np.sign(errors)
            rate = RATE * min(step / WARMUP, (steps + 1 - step) / (1 - WARMUP)) / steps
            for name, gradient in backpropagate(tensors, activations, errors).items():
                mean, square = moments[name]
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient + 1e-12 - square)
                tensors[name] *= 1 - rate * WEIGHT_DECAY
                tensors[name] -= rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step) * mean / np.sqrt(square)
        return tensors

    def predict(self, tensors: Tensors, windows: Windows) -> np.ndarray:
        return _run_network(tensors, self.features(windows))[1]


def _run_network(tensors: Tensors, features: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each layer's input, and the outputs."""
    activations = [features]
    for layer in range(2):
        sums = activations[-1] @ tensors[f"weight{layer}"] + tensors[f"bias{layer}"]
        activations.append(np.maximum(sums, 0))
    return activations, activations[-1] @ tensors["weight2"] + tensors["bias2"] + features @ tensors["skip"]


def backpropagate(tensors: Tensors, activations: list[np.ndarray], gradient: np.ndarray) -> Tensors:
    """Return the gradient of each tensor, given that of the outputs."""
    gradients = {"skip": activations[0].T @ gradient}
    for layer in (2, 1, 0):
        gradients |= {f"weight{layer}": activations[layer].T @ gradient, f"bias{layer}": gradient.sum(0)}
        if layer:
            gradient = (gradient @ tensors[f"weight{layer}"].T) * (activations[layer] > 0)
    return gradients
