"""Define the settings of the training engine, which are the same for every task."""

import re
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from paceline.config.periods import Period, StepPeriod
from paceline.config.section import Count, NonNegative, Positive, Section, Share
from paceline.errors import PacelineError, suggest

Betas = Annotated[list[Share], Field(min_length=2, max_length=2)]
Steps = Annotated[int, Field(ge=0)]

_LOWER_IS_BETTER = re.compile(
    r"(loss|perplexity|mae|mse|error|bits_per_byte)$|(?<![a-z])(loss|error|err|nll|ppl|wer|cer|mape)(?![a-z])"
)
_HIGHER_IS_BETTER = re.compile(r"accuracy|precision|recall|(?<![a-z])(acc|auc|f1|r2|iou|bleu|rouge)(?![a-z])")


class Sgd(Section):
    """Stochastic gradient descent."""

    type: Literal["sgd"] = "sgd"
    lr: Positive = 0.1
    """The learning rate, for a loss that is a mean over rows or tokens."""
    momentum: Share = 0.0
    """The momentum factor."""
    nesterov: bool = False
    """Use Nesterov momentum."""
    weight_decay: NonNegative = 0.0
    """An L2 penalty on weight matrices, added to the gradient."""


class AdamW(Section):
    """Adam with decoupled weight decay. A sparse embedding's rows are updated only in steps that use them."""

    type: Literal["adamw"] = "adamw"
    lr: Positive = 1e-3
    """The learning rate."""
    betas: Betas = [0.9, 0.999]
    """The decay rates of the running means of the gradient and of its square."""
    eps: Positive = 1e-8
    """A constant that is added to the denominator."""
    weight_decay: NonNegative = 0.0
    """In each step, weight matrices shrink by this times the learning rate."""


class Muon(Section):
    """Orthogonalised momentum for hidden matrices, and AdamW for embeddings, outputs and vectors."""

    type: Literal["muon"] = "muon"
    lr: Positive = 0.02
    """The learning rate of the hidden matrices."""
    adamw_lr: Positive = 3e-3
    """The learning rate of everything else."""
    momentum: Share = 0.9
    """The Nesterov momentum factor."""
    iterations: Count = 4
    """The number of Newton-Schulz iterations in each step."""
    betas: Betas = [0.9, 0.98]
    """AdamW's decay rates."""
    weight_decay: NonNegative = 0.0
    """In each step, weight matrices shrink by this times their learning rate."""


class Constant(Section):
    """A constant learning rate."""

    type: Literal["constant"] = "constant"
    warmup: Steps = 0
    """The number of warm-up steps, in which the learning rate rises from zero."""


class Decay(Section):
    """The learning rate warms up, stays constant, and then decays to zero."""

    type: Literal["linear", "cosine"] = "linear"
    warmup: Steps = 0
    """The number of warm-up steps, in which the learning rate rises from zero."""
    decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The fraction of the steps after the warm-up over which the learning rate decays."""


class Stepped(Section):
    """The learning rate is reduced by a factor at fixed intervals."""

    type: Literal["step"] = "step"
    hold: StepPeriod = "1 epoch"
    """The period before the first reduction."""
    every: StepPeriod = "1 epoch"
    """The period between later reductions."""
    factor: Positive = 0.5
    """The learning rate is multiplied by this at each reduction."""


class Plateau(Section):
    """The learning rate is reduced when validation stops improving."""

    type: Literal["plateau"] = "plateau"
    patience: Count = 2
    """The number of consecutive validations without a new best before each reduction."""
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """The learning rate is multiplied by this at each reduction."""


OptimizerSettings = Annotated[AdamW | Sgd | Muon, Field(discriminator="type")]
ScheduleSettings = Annotated[Constant | Decay | Stepped | Plateau, Field(discriminator="type")]


class Train(Section):
    """How the weights are fitted."""

    epochs: Positive | None = None
    """The number of passes over the training data."""
    steps: Count | None = None
    """The number of optimizer steps. If `epochs` is set too, training ends at whichever comes first."""
    batch_size: Count = 64
    """The number of rows or token streams in each step, summed over all processes."""
    accumulate: Count = 1
    """Gradient accumulation: the number of micro-batches that each process splits its part of a batch into,
    to save memory. It can be changed on resuming."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The random seed for the initial weights, the split, the order of rows and all dropout."""
    optimizer: OptimizerSettings = Field(default_factory=AdamW)
    schedule: ScheduleSettings = Field(default_factory=Constant)
    restarts: list[Count] = Field(default_factory=list)
    """Warm restarts: the steps at which the warm-up and decay start again. `--extend` adds one."""
    clip: Positive | None = None
    """Gradient clipping: the maximum norm of the whole gradient."""
    patience: Count | None = None
    """Early stopping: stop after this many consecutive validations without a new best."""
    average_from: Share | Literal["plateau", "recent"] | None = None
    """Weight averaging: evaluate and keep the mean of the weights from this fraction of the run onwards. With
    `plateau`, averaging starts after five consecutive validations without a new best. `recent` is a moving
    average of about the last fifteenth of the steps so far."""


class Evaluate(Section):
    """Validation during training."""

    every: StepPeriod = "1 epoch"
    """The period between validations. The last step is always validated."""
    metric: str = "loss"
    """The validation metric that selects the best checkpoint, as `metrics.jsonl` names it."""
    goal: Literal["min", "max"] | None = None
    """Whether to minimise or maximise that metric. By default, losses and errors are minimised, and other
    scores maximised. `fit` asks for it if the metric's name does not tell."""
    train_sample: Steps = 0
    """The number of training rows or tokens to score at each validation, to show overfitting."""
    streams: Count = 1
    """The number of parallel streams in a language model's validation. More are faster, but only 1 gives the
    same result as `evaluate`."""

    @property
    def direction(self) -> str:
        """Return "min" or "max": `goal` if it is set, and otherwise what the metric's name implies."""
        return self.goal or ("min" if _LOWER_IS_BETTER.search(self.metric.lower()) else "max")

    def require_direction(self) -> None:
        """Raise an error if neither `goal` nor the name of a user's own metric says which way is better."""
        if not self.goal and self.direction == "max" and not _HIGHER_IS_BETTER.search(self.metric.lower()):
            raise PacelineError(
                f'evaluate.metric: the name "{self.metric}" does not say whether lower or higher is better. '
                'Set evaluate.goal to "min" or "max".'
            )

    def require_among(self, metrics: Collection[str]) -> None:
        """Raise an error unless the selected metric is one of `metrics`."""
        if self.metric not in metrics:
            hint = suggest(self.metric, metrics)
            raise PacelineError(f'evaluate.metric: validation has no "{self.metric}". {hint}')


class Checkpointing(Section):
    """The checkpoints that a run resumes from."""

    every: Period = "60s"
    """The period between checkpoints."""
    keep: Count = 2
    """The number of checkpoints to keep. With 2 or more, a run can recover from a damaged one."""


class Log(Section):
    """Logging during training."""

    every: StepPeriod = 50
    """The period between log entries of the training loss."""
    tensorboard: bool = True
    """Write TensorBoard events too."""
    mlflow: str | bool = False
    """Send the settings and the metrics to the MLflow server at this URL; with `true`, to the one that
    `MLFLOW_TRACKING_URI` names. The experiment is `MLFLOW_EXPERIMENT_NAME`, `MLFLOW_EXPERIMENT_ID` or else
    `paceline`."""
    mlflow_report: bool = False
    """Upload `report.html` to MLflow too. It shows rows of your data."""


class Machine(Section):
    """The hardware to run on. These settings can be changed when a run is resumed."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """The device: `cpu`, `cuda`, `cuda:1` or `mps`. `auto` uses a GPU if it works and the job should benefit
    from it."""
    threads: Count | None = None
    """The number of threads in each process. By default, the processes share the cores that this container
    may use."""
    processes: Count = 1
    """The number of training processes on this machine."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """In training, `auto` is bfloat16 mixed precision on CUDA cards that support it, and for large models on
    CPUs that have fast bfloat16. It also lets a frozen encoder on a CPU encode the training file in bfloat16
    or int8. In `fit` it is float32."""
    deterministic: bool = True
    """On CUDA, use only deterministic kernels. Turning this off can be faster."""
    prefetch: Steps | None = None
    """The number of threads that prefetch batches. By default, some are started if loading proves slow."""


class EngineSettings(Section):
    """All the settings that the training engine reads."""

    train: Train = Field(default_factory=Train)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    checkpoint: Checkpointing = Field(default_factory=Checkpointing)
    log: Log = Field(default_factory=Log)
    machine: Machine = Field(default_factory=Machine)
