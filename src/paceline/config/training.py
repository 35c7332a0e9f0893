"""Settings of the engine. They are the same for every task."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from paceline.config.periods import Period, StepPeriod
from paceline.config.section import Count, NonNegative, Positive, Section, Share
from paceline.errors import PacelineError, suggest

Betas = Annotated[list[Share], Field(min_length=2, max_length=2)]
Steps = Annotated[int, Field(ge=0)]

_LOW_IS_GOOD = ("loss", "perplexity", "rmse", "mae", "mse", "error", "bits_per_byte")


class Sgd(Section):
    """Stochastic gradient descent."""

    type: Literal["sgd"] = "sgd"
    lr: Positive = 0.1
    """The learning rate, for a loss that is a mean over rows or tokens."""
    momentum: Share = 0.0
    """The decay of the velocity."""
    nesterov: bool = False
    """Look ahead along the velocity."""
    weight_decay: NonNegative = 0.0
    """An L2 penalty on matrices, added to the gradient."""


class AdamW(Section):
    """Adam with decoupled weight decay. The rows of a sparse table move only in steps that use them."""

    type: Literal["adamw"] = "adamw"
    lr: Positive = 1e-3
    """The learning rate."""
    betas: Betas = [0.9, 0.999]
    """The decays of the gradient's mean and of its square."""
    eps: Positive = 1e-8
    """Added to the denominator."""
    weight_decay: NonNegative = 0.0
    """Matrices shrink by this times the learning rate in each step."""


class Muon(Section):
    """Orthogonalised momentum for hidden matrices, and AdamW for embeddings, outputs and vectors."""

    type: Literal["muon"] = "muon"
    lr: Positive = 0.02
    """The learning rate of the hidden matrices."""
    adamw_lr: Positive = 3e-3
    """The learning rate of everything else."""
    momentum: Share = 0.9
    """The decay of the Nesterov momentum."""
    iterations: Count = 4
    """Newton-Schulz iterations in each step."""
    betas: Betas = [0.9, 0.98]
    """AdamW's decays."""
    weight_decay: NonNegative = 0.0
    """Matrices shrink by this times their learning rate in each step."""


class Constant(Section):
    """The same rate throughout."""

    type: Literal["constant"] = "constant"
    warmup: Steps = 0
    """Steps in which the rate rises from zero."""


class Decay(Section):
    """A warm-up, a hold, and then a fall to zero."""

    type: Literal["linear", "cosine"] = "linear"
    warmup: Steps = 0
    """Steps in which the rate rises from zero."""
    decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the steps after the warm-up over which the rate falls."""


class Stepped(Section):
    """The rate falls by a factor at fixed intervals."""

    type: Literal["step"] = "step"
    hold: StepPeriod = "1 epoch"
    """The time until the first fall."""
    every: StepPeriod = "1 epoch"
    """The time between later falls."""
    factor: Positive = 0.5
    """Multiplies the rate at each fall."""


class Plateau(Section):
    """The rate falls when validation stops improving."""

    type: Literal["plateau"] = "plateau"
    patience: Count = 2
    """Validations in a row without a new best, before each fall."""
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """Multiplies the rate at each fall."""


OptimizerSettings = Annotated[AdamW | Sgd | Muon, Field(discriminator="type")]
ScheduleSettings = Annotated[Constant | Decay | Stepped | Plateau, Field(discriminator="type")]


class Train(Section):
    """How the weights are fitted."""

    epochs: Positive | None = None
    """Passes over the training data."""
    steps: Count | None = None
    """Updates of the weights. With `epochs` too, training ends at whichever comes first."""
    batch_size: Count = 64
    """Rows or token streams in each update, over all processes."""
    accumulate: Count = 1
    """Slices that each process cuts its part of a batch into, to save memory. It may change on resuming."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Decides the initial weights, the split, the order of rows and all dropout."""
    optimizer: OptimizerSettings = Field(default_factory=AdamW)
    schedule: ScheduleSettings = Field(default_factory=Constant)
    restarts: list[Count] = Field(default_factory=list)
    """Steps at which a warm-up and decay start afresh. `--extend` adds one."""
    clip: Positive | None = None
    """The largest norm of the whole gradient."""
    patience: Count | None = None
    """Stop after this many validations in a row without a new best."""
    average_from: Share | Literal["plateau"] | None = None
    """Score and deliver the mean of the weights since this share of the run; with `plateau`, since five
    validations in a row brought no new best."""


class Evaluate(Section):
    """Scoring during training."""

    every: StepPeriod = "1 epoch"
    """The time between validations. The last step is always validated."""
    metric: str = "loss"
    """The validation metric that picks the best model, as `metrics.jsonl` names it."""
    goal: Literal["min", "max"] | None = None
    """Whether that metric should be low or high. By default, low for losses and errors."""
    train_sample: Steps = 0
    """Rows or tokens of the training data to score at each validation, to show overfitting."""
    streams: Count = 1
    """Parallel streams in a language model's validation. More are faster; only 1 equals `evaluate`."""

    @property
    def aim(self) -> str:
        return self.goal or ("min" if self.metric.endswith(_LOW_IS_GOOD) else "max")

    def require_among(self, metrics: Collection[str]) -> None:
        if self.metric not in metrics:
            hint = suggest(self.metric, metrics)
            raise PacelineError(f'evaluate.metric: validation has no "{self.metric}". {hint}')


class Checkpoint(Section):
    """Saving the state that a run resumes from."""

    every: Period = "60s"
    """The time between checkpoints."""
    keep: Count = 2
    """Checkpoints to keep. With 2 or more, a damaged one is not the end of the run."""


class Log(Section):
    """The record of training."""

    every: StepPeriod = 50
    """The time between records of the training loss."""
    tensorboard: bool = True
    """Write TensorBoard events too."""
    mlflow: str | bool = False
    """Send the settings and the metrics to the MLflow server at this URL; with `true`, to the one that
    `MLFLOW_TRACKING_URI` names. The experiment is `MLFLOW_EXPERIMENT_NAME`, `MLFLOW_EXPERIMENT_ID` or else
    `paceline`."""
    mlflow_report: bool = False
    """Upload `report.html` to MLflow too. It shows rows of your data."""


class Machine(Section):
    """Where the work runs. These may change between the parts of a run."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda`, `cuda:1` or `mps`. `auto` takes a GPU if it works and the job should gain from it."""
    threads: Count | None = None
    """Threads in each process. By default, the processes share the cores that this container may use."""
    processes: Count = 1
    """Training processes on this machine."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """In training, `auto` is mixed bfloat16 on CUDA cards that have it, except in `fit`, and else float32.
    It also lets a CPU read the training file in 8 bits with a frozen encoder."""
    deterministic: bool = True
    """On CUDA, use only kernels that repeat exactly. Turning it off can be faster."""
    prefetch: Steps | None = None
    """Threads that make batches ahead. By default, some are started if the input proves slow."""


class EngineSettings(Section):
    """All that the engine needs to know."""

    train: Train = Field(default_factory=Train)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    log: Log = Field(default_factory=Log)
    machine: Machine = Field(default_factory=Machine)
