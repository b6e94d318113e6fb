"""What the index of a saved step holds. The field names are the keys of docs/saved-step-format.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eagerdbg.trace.events import ElementFailed, GuardFault, LayerCreated
from eagerdbg.training.phases import Phase

#: A file, a line and a function.
StackEntry = tuple[str, int, str]


@dataclass(frozen=True)
class SavedNode:
    name: str
    #: A position in `stacks`.
    stack: int
    scope: str
    backward: bool
    #: The key of a function, and the node there whose gradient this one helps compute.
    forward: tuple[str, str] | None


@dataclass(frozen=True)
class SavedPass:
    """One `tape.gradient`. Tensors are given by name."""

    targets: Sequence[str | None]
    #: For each source, its name or else its position among the step's inputs.
    sources: Sequence[tuple[str | None, int | None]]
    gradients: Sequence[str | None]
    of_outputs: Sequence[tuple[str, Sequence[str | None]]]


@dataclass(frozen=True)
class SavedFunction:
    name: str
    key: str
    complete: bool
    nodes: Sequence[SavedNode]
    differentiated: Sequence[str]
    passes: Sequence[SavedPass]


@dataclass(frozen=True)
class SavedTensor:
    dtype: str
    shape: Sequence[int]
    blob: int


@dataclass(frozen=True)
class SavedVariable:
    name: str
    #: A position in `tensors`, as all values are.
    value: int
    trained: bool
    #: Its place in the order in which the program made its variables.
    order: int
    #: For a single number, the value that it had when the guard first saw it.
    first: int | None


@dataclass(frozen=True)
class SavedInput:
    """A resource that is no variable has neither."""

    tensor: int | None
    variable: SavedVariable | None


@dataclass(frozen=True)
class SavedSite:
    #: Each node on the way, with the number of the function that it calls; then the node itself.
    calls: Sequence[tuple[str, int]]
    node: str
    #: What it gave, each time that it ran. None is the end of an iterator.
    entries: Sequence[Sequence[int] | None]


@dataclass(frozen=True)
class SavedShare:
    tensors: Sequence[int]
    tag: str


@dataclass(frozen=True)
class SavedHistory:
    #: The tf.function that the program called.
    function: str
    #: How many other sets of weights it had trained before.
    earlier_models: int
    #: The Python arguments that had changed since its first call.
    changed: dict[str, Any]
    #: The position among the arguments, and the tensor, of each single number in that first call.
    first_scalars: Sequence[tuple[int, int]]
    fit: Phase | None = None


@dataclass(frozen=True)
class Index:
    fault: GuardFault
    #: The blob with the FunctionDefLibrary.
    graph: int
    #: The step's own comes first.
    functions: Sequence[SavedFunction]
    stacks: Sequence[Sequence[StackEntry]]
    called_from: int
    scope: str
    tensors: Sequence[SavedTensor]
    inputs: Sequence[SavedInput]
    arguments: Sequence[int]
    replicas: int
    counter: int | None
    sites: Sequence[SavedSite]
    shares: Sequence[SavedShare]
    #: The raw records and the pipeline's functions, or why there are none.
    pipeline: dict[str, Any] | None
    no_pipeline: str | None
    #: The path and the text of each of the user's files.
    sources: Sequence[tuple[str, str]]
    layers: Sequence[LayerCreated]
    history: SavedHistory
    #: For each tensor of the batch from the pipeline: its position, which of `batches` it is in, and its place there.
    places: Sequence[tuple[int, int, int]] = ()
    #: Whether the real run's kernels let a label or an id out of range pass in this step.
    passes_indices: bool = False
    #: False if `shares` name the rows of arrays or the item of a PyDataset, which the pipeline has only brought.
    is_named_by_pipeline: bool = True


@dataclass(frozen=True)
class ElementIndex:
    """Takes the place of `Index` for an element that a pipeline has failed on."""

    element: ElementFailed
    pipeline: dict[str, Any]
    sources: Sequence[tuple[str, str]]
