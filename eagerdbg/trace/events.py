"""What a trace holds besides ops. The field names are the keys of docs/trace-format.md."""

import dataclasses
import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self, dataclass_transform

from eagerdbg.trace import schema
from eagerdbg.trace.records import Health

#: A file and a line.
Place = tuple[str, int]
#: The serial number of an op, and a slot.
Link = tuple[int, int]
#: Stands for a text that may quote a value.
WITHHELD = "(mode ops keeps no values, and no text that may quote one)"


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Event:
    kind: ClassVar[str]
    #: The recorder fills this in.
    step: int = field(default=0, kw_only=True)

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind
        dataclass(frozen=True)(cls)

    def body(self) -> dict[str, Any]:
        """For `json.dumps` with `default=vars`."""
        # `in` is a keyword.
        return {key.removesuffix("_"): value for key, value in vars(self).items()}

    def without_values(self) -> Self:
        """For mode "ops", which stores none of the program's data."""
        return self

    @classmethod
    def from_body(cls, body: dict[str, Any], event_id: int = 0) -> Self:
        # In early traces a `returned` has its id only beside its body, and a `failed` has no `in`.
        return schema.reader(cls)({"id": event_id, "in": -1} | body)


class Run(Event, kind="run"):
    """The settings and the process of a recording."""

    mode: str = "unknown"
    op_type: str | None = None
    name: str | None = None
    dtype: str | None = None
    watch_fn: str | None = None
    steps: int | str | None = None
    functions: str | None = None
    worker: str | None = None
    argv: Sequence[object] = ()
    pid: int | None = None
    host: str | None = None
    tensorflow: str = ""
    #: The version of tfdbg, if it was TensorFlow that wrote the dump.
    tfdbg: Literal[1, 2] | None = None
    #: Whether the recorder knew of the events that only `diagnose` reads, so that their absence means something.
    diagnosable: bool = False
    #: The same for `IndexOutOfRange`.
    checks_indices: bool = False
    #: The same for `AugmentedApart`.
    tries_pairs: bool = False
    #: The same for `LayerMode`.
    notes_modes: bool = False
    #: Whether it stands for a run under the guard, and so has no ops.
    guarded: bool = False


class Notice(Event, kind="notice"):
    text: str
    #: Whether the recording ends here, before the program does.
    stopped: bool = False
    #: Whether the recording goes on without something that it should have had.
    lost: bool = False

    @classmethod
    def from_body(cls, body: dict[str, Any], event_id: int = 0) -> Self:
        # Early traces say it only in words.
        return super().from_body({"stopped": body["text"].startswith("recording stopped")} | body)


class StageBuilt(Event, kind="stage"):
    id: int
    name: str
    place: Place
    spec: str
    size: int | None
    inputs: Sequence[int]
    #: For each tensor of an element, its key if it is in a dict.
    keys: Sequence[str | None] = ()
    #: Whether TensorFlow knows that it never ends.
    endless: bool = False
    #: Of a `take` or a `skip`.
    count: int | None = None
    #: Its name without that of its function: `map`, for `map(parse)`.
    method: str = ""

    @classmethod
    def from_body(cls, body: dict[str, Any], event_id: int = 0) -> Self:
        built = super().from_body(body)
        if "method" in body:
            return built
        # Early traces have only the name.
        return dataclasses.replace(built, method=built.name.partition("(")[0])


class StageCounts(Event, kind="counts"):
    #: For each stage: its id, then its calls, reads, deliveries and seconds since the last such event.
    added: Sequence[tuple[int, int, int, int, float]]


class RowsNumbered(Event, kind="rows"):
    """The rows of the arrays that a pipeline starts from. Equal rows have one number in all stages of a process."""

    stage: int
    #: The numbers, as runs of consecutive ones: the first of each, and how many there are.
    runs: Sequence[tuple[int, int]]
    #: Whether rows count as equal by the files that they name.
    are_files: bool
    #: Whether they vary so freely that no two are equal by chance.
    are_distinctive: bool


class AugmentedApart(Event, kind="apart"):
    """Given one pattern as an image and as its mask, a pipeline has moved the two apart in some trials."""

    stage: str
    place: Place
    times: int
    trials: int


class RaceKind(enum.StrEnum):
    #: For the numbers of one generator.
    RANDOM = enum.auto()
    #: For a place in the order of the elements.
    ORDER = enum.auto()


class RaceRemoved(Event, kind="race"):
    """The parallel calls of a stage race in the program, and debug mode has run them one after the other."""

    how: RaceKind
    stage: str
    place: Place
    #: Of a race for random numbers: the op that draws, and whether the program has set a seed.
    op_type: str | None = None

    def describe(self) -> str:
        """What the stage does, to follow its name."""
        if self.how is RaceKind.ORDER:
            return "gives its elements as they are ready (deterministic=False), so their order changes from run to run"
        return (
            f"draws random numbers from shared state ({self.op_type}) in parallel calls, so which element "
            "gets which number changes from run to run, even with a seed"
        )


class ElementSeen(Event, kind="element"):
    """A stage's function was called on an element, or one left its pipeline."""

    stage: str
    place: Place
    index: int | None
    tag: str
    #: For one that left its pipeline, the id of the last stage.
    pipeline: int | None = None


class ElementReturned(Event, kind="returned"):
    """A stage's function returned a NaN or an infinity."""

    id: int
    bad: Sequence[Link | None]
    bad_inputs: int


@dataclass(frozen=True)
class KeptArray:
    dtype: str
    shape: Sequence[int]
    health: Health | None
    #: A NumPy file, deflated and in base64. None if the array is too large.
    data: str | None


class ElementValues(Event, kind="took"):
    """What a stage's function made of the input that a fault is blamed on. It has the id of the call."""

    #: Only for the first function on its way.
    given: Sequence[KeptArray]
    results: Sequence[KeptArray]


class ProofKind(enum.StrEnum):
    """What trials have shown of a step's batch, or of an element that a stage fails on."""

    #: These inputs fail among healthy ones.
    INPUTS = enum.auto()
    #: These rows do, but it is not known which input spoils them.
    ROWS = enum.auto()
    #: These fail only in each other's company.
    TOGETHER = enum.auto()
    #: So many rows fail, each by itself, that the fault is the program's.
    MANY = enum.auto()
    #: Ordinary rows fail, but only with the step's very weights or draws.
    CIRCUMSTANCE = enum.auto()
    #: Rows fail as the pipeline made them that once, and not when it makes them again.
    CHANCE = enum.auto()
    #: A batch of healthy elements fails too.
    NO_INPUT = enum.auto()


@dataclass(frozen=True)
class Proof:
    how: ProofKind
    #: The tag of the inputs that are to blame, or else suspected.
    tag: str = "[]"
    rows: Sequence[int] = ()
    #: The one tensor, column or key of those rows that is at fault.
    part: str | None = None
    #: Whether the step passes with healthy elements in their places.
    is_complete: bool = True


class ElementFailed(Event, kind="failed"):
    #: The id of the main pipeline's stage.
    in_: int
    stage: str
    place: Place
    index: int | None
    tag: str
    error: str
    error_type: str | None = None
    #: Whether the stage calls a function, as a map does and a reader does not.
    has_function: bool = False
    proof: Proof | None = None

    def without_values(self) -> Self:
        return dataclasses.replace(self, error=WITHHELD)

    @classmethod
    def from_body(cls, body: dict[str, Any], event_id: int = 0) -> Self:
        failed = super().from_body(body, event_id)
        if "has_function" in body:
            return failed
        # Early traces say it only in the stage's name, `map(parse)`, and in the error, `ValueError: ...`.
        start, colon, _ = failed.error.partition(":")
        error_type = start if colon and start.isidentifier() else None
        return dataclasses.replace(failed, has_function="(" in failed.stage, error_type=error_type)


class ElementDropped(Event, kind="dropped"):
    stage: str | None
    tag: str | None
    error: str

    def without_values(self) -> Self:
        return dataclasses.replace(self, error=WITHHELD)


class BadArrayRows(Event, kind="arrays"):
    """In early traces: the first non-finite rows of the arrays given to `fit`."""

    #: The argument of `fit`, and the row.
    bad: Sequence[tuple[str, int]]


@dataclass(frozen=True)
class BadStatistics:
    """`adapt` has left a layer with a mean or a variance that is not finite."""

    #: The line that called it.
    place: Place
    #: The positions in the statistics, and if `adapt` was given an array, its first rows that are not finite.
    columns: Sequence[int]
    rows: Sequence[int]


class LayerCreated(Event, kind="layer"):
    #: The start of the names of its ops.
    scope: str
    place: Place
    adapted: BadStatistics | None = None


class FunctionReturned(Event, kind="function"):
    """A tf.function has returned, in which some op had a non-finite output."""

    #: The serial number of its first op, and the one after its last.
    first: int
    after: int
    #: Its non-finite results.
    bad: Sequence[Link | None]


class FunctionTraced(Event, kind="traced"):
    """A call of one of the user's tf.functions has made TensorFlow trace it."""

    name: str
    #: Of its Python function, and of the call.
    place: Place
    called_at: Place
    #: How many calls and traces that Python function has had, with this one.
    calls: int
    traces: int
    #: Whether this is the first call of this tf.function object.
    is_new: bool
    #: For each argument: its name, "tensor" or "python", and its dtype and shape or its value.
    arguments: Sequence[tuple[str, str, str]]

    def without_values(self) -> Self:
        arguments = [(name, kind, WITHHELD if kind == "python" else text) for name, kind, text in self.arguments]
        return dataclasses.replace(self, arguments=arguments)


class FunctionCalls(Event, kind="calls"):
    """At the end of a run: how often a function that was traced more than once has been called."""

    place: Place
    calls: int
    traces: int


class ValueChanged(Event, kind="changed"):
    """A graph has been run although a Python value that its code names had changed since it was traced."""

    function: str
    #: The line that names the value.
    place: Place
    name: str
    traced: str
    now: str

    def without_values(self) -> Self:
        return dataclasses.replace(self, traced="one value", now="another")


class FrozenDraw(Event, kind="draw"):
    """The user's code drew from NumPy or Python while it was traced, for a pipeline or a graph that ran again."""

    place: Place


class ModeChooser(enum.StrEnum):
    #: It called the outermost layer, and gave this mode or none.
    CALLER = enum.auto()
    #: A part of a model has another mode than the model, as a pretrained base does.
    PART = enum.auto()
    #: This layer alone has.
    LAYER = enum.auto()


class LayerMode(Event, kind="mode"):
    """An unfrozen dropout or batch norm was called under a tape, or in training mode after it was trained."""

    #: Tells layers of one name apart.
    layer: int
    name: str
    is_batch_norm: bool
    is_training: bool
    chooser: ModeChooser
    #: The line that chose the mode; and all of the user's lines that led to the call, innermost first.
    place: Place
    stack: Sequence[Place]
    #: Whether it was in the step of Keras's `evaluate` or `predict`.
    is_in_validation: bool
    #: The user's line that calls this very layer, if one does, and it is no batch norm that has statistics.
    called_at: Place | None = None
    #: Whether the tape then gave gradients to the weights around it; and to none outside the models in its mode.
    is_trained: bool = False
    is_whole: bool = False


class UnaskedWeights(Event, kind="unasked"):
    """A tape has watched these variables, which are not frozen, and was asked for the gradients of others."""

    variables: Sequence[str]


class NoGradients(Event, kind="cut"):
    """While a function was traced, a tape found a gradient for none of its variables."""

    variables: int
    #: The type and the line of the op that cuts the path; if there is none, a line outside the tape, or its own.
    op_type: str | None
    place: Place


class ShortEpoch(Event, kind="short"):
    """An epoch of `fit` had fewer batches than were asked for."""

    place: Place
    epoch: int
    asked: int
    ran: int
    #: The argument of `fit` that asked for them.
    argument: str = "steps_per_epoch"


class LargeColumns(Event, kind="columns"):
    """The matrix that an op multiplies from the left holds large values."""

    op: int
    #: The largest columns, each with its largest absolute value; and the median of that over all the columns.
    largest: Sequence[tuple[int, float]]
    median: float


class Saturation(Event, kind="saturation"):
    """The share of a sigmoid's or a tanh's outputs that are at an end of its range."""

    op: int
    share: float


class IndexOutOfRange(Event, kind="index"):
    """The first op of a site to be given labels or ids out of range without raising."""

    op: int
    #: They have to be below this.
    limit: int
    #: The lowest few of them, and how many there are.
    values: Sequence[int]
    count: int
    #: Their positions along the first axis of their tensor; none if there are too many.
    rows: Sequence[int]


class DecoderWarning(Event, kind="decoder"):
    """An op has decoded an image about which the decoder writes a warning."""

    op: int
    text: str


class ValidationRows(Event, kind="validation"):
    """`fit` was given arrays for training, and others for validation."""

    place: Place
    #: The counts of training rows, and of those that are equal to no other.
    trained: int
    unique: int
    #: The counts of validation rows, and of those that are equal to a training row.
    validated: int
    shared: int
    #: How many different training rows there are, and whether they vary so freely that none are equal by chance.
    distinct: int = 0
    are_distinctive: bool = False


class OtherBackend(Event, kind="backend"):
    """Keras does not run on TensorFlow."""

    name: str


@dataclass(frozen=True)
class SparseGradient:
    """An IndexedSlices, as an embedding gets. Several of its rows can have one index, and then they add up."""

    indices: Link | None
    #: Of the dense gradient that it stands for.
    shape: Sequence[int]
    #: Its counts of NaN, -inf, +inf, zero and negative values; then min, max and mean of the finite ones.
    measures: tuple[int, int, int, int, int, float, float, float] | None


@dataclass(frozen=True)
class GradientSource:
    variable: str | None
    link: Link | None
    connected: bool
    #: Of a sparse gradient, its rows.
    gradient: Link | None
    #: For a variable, the tensor id of its handle.
    id: int | None = None
    sparse: SparseGradient | None = None


class Backward(Event, kind="backward"):
    """One call of `tape.gradient`."""

    #: How many ops had been recorded when it ended.
    after: int
    targets: Sequence[Link | None]
    #: The link of a forward op's output, then that of its gradient.
    outputs: Sequence[tuple[int, int, int, int]]
    sources: Sequence[GradientSource]


class MismatchKind(enum.StrEnum):
    COMPILED_NOT_FINITE = enum.auto()
    COMPILED_FINITE = enum.auto()
    #: An op raises by itself, and the compiled function does not.
    RAISES = enum.auto()
    OTHER_DRAWS = enum.auto()
    #: Both are finite, and they differ by far more than rounding.
    OTHER_NUMBERS = enum.auto()


class Mismatch(Event, kind="mismatch"):
    """A compiled function gave something else than its ops did, one by one."""

    function: str
    how: MismatchKind
    xla: bool
    #: Of the first op to differ, if it is known; else the line is that of the call.
    op_type: str | None
    file: str | None
    line: int | None
    #: The serial numbers of that op, and of the call that has the compiled results. The recorder fills these in.
    op: int | None = None
    call: int | None = None
    #: For `OTHER_NUMBERS`, the two values that are furthest apart in what it gave: op by op, then compiled.
    values: tuple[float, float] | None = None

    def without_values(self) -> Self:
        return dataclasses.replace(self, values=None)

    def describe(self, op_name: str | None = None) -> str:
        compiled = f"{self.function} is compiled{' by XLA' if self.xla else ''}"
        op = op_name or self.op_type or "a result"
        match self.how:
            case MismatchKind.COMPILED_NOT_FINITE:
                return f"{op} is NaN or infinite when {compiled}, and finite when it is run op by op"
            case MismatchKind.COMPILED_FINITE:
                return f"{op} is finite when {compiled}, and NaN or infinite when it is run op by op"
            case MismatchKind.OTHER_NUMBERS:
                where = f", first at {op}" if op_name or self.op_type else ""
                how = "under XLA" if self.xla else "when it is compiled"
                return f"{self.function} gives other numbers {how} than op by op{where}"
            case MismatchKind.RAISES:
                return f"{op} raises when it is run by itself, and goes on when {compiled}"
        return f"the random ops draw other numbers when {compiled} than those that the trace has"


class FaultKind(enum.StrEnum):
    NON_FINITE = enum.auto()
    SPIKE = enum.auto()
    ERROR = enum.auto()


@dataclass(frozen=True)
class Spike:
    loss: float
    level: float
    #: How many times the level a loss had to be.
    factor: float
    #: The serial number of the op that gives each row's loss.
    op: int | None = None
    #: In early traces, which have no proof: the rows that have most of the loss.
    rows: Sequence[int] = ()
    #: That of the batch.
    tag: str | None = None


@dataclass(frozen=True)
class Divergence:
    variable: str
    #: The first and the last step in which it can have begun to grow, and its size before.
    earliest: int
    latest: int
    first: float


@dataclass(frozen=True)
class SettingChange:
    name: str
    #: The first step that had the new value.
    step: int
    before: float
    after: float
    #: The line that assigned it, if one did.
    place: Place | None

    def __str__(self) -> str:
        return f"{self.name} went from {self.before:.4g} to {self.after:.4g} in step {self.step}"


class GuardFault(Event, kind="guard"):
    """The trace is of a step that a guard found at fault."""

    how: FaultKind
    number: int
    #: In Keras's `fit`.
    epoch: int | None
    batch: int | None
    #: Whether replicas shared the batch.
    is_split: bool
    #: If the replay gave other results than the real run, why that may be.
    departure: str | None
    spike: Spike | None
    notes: Sequence[str]
    #: The weights that had grown out of all proportion before this step.
    diverged: Sequence[Divergence]
    #: Where else than in the data a NaN of the batch may have begun.
    input_doubt: str | None = None
    #: None if no trial has come to a result.
    proof: Proof | None = None
    #: The change of a setting since which the loss had risen.
    change: SettingChange | None = None


class Guarded(Event, kind="guarded"):
    """A guard was switched off, and has left no trace of a fault in this dump directory."""

    steps: int
    #: The step of a fault whose trace is elsewhere, or was not written.
    fault: int | None


@dataclass(frozen=True)
class RunError:
    type: str
    message: str
    notes: Sequence[str] = ()
    place: tuple[str, int | None] | None = None
    #: The messages of the exceptions that it was raised from; None in a trace that does not say.
    earlier: Sequence[str] | None = None
    #: The stages in which an element raised it.
    stages: Sequence[str] = ()


class Trimmed(Event, kind="trimmed"):
    """The trace has reached `max_bytes`, and earlier ops are dropped from it."""


class End(Event, kind="end"):
    ops: int
    error: RunError | None
    #: How many of those ops were dropped to stay within `max_bytes`.
    dropped: int = 0

    def without_values(self) -> Self:
        if self.error is None:
            return self
        error = dataclasses.replace(self.error, message=WITHHELD, notes=(), earlier=())
        return dataclasses.replace(self, error=error)

    @classmethod
    def from_body(cls, body: dict[str, Any], event_id: int = 0) -> Self:
        end = super().from_body(body)
        if end.error is None or "stages" in body["error"]:
            return end
        # Early traces say it only in the notes on the exception.
        stages = re.findall(r"failed in (.+?)(?: at |, before step )", "\n".join(end.error.notes))
        return dataclasses.replace(end, error=dataclasses.replace(end.error, stages=tuple(stages)))
