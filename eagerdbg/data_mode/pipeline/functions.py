"""The traced function of one stage."""

import functools
import re
from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, graphs
from eagerdbg._tf.data.calls import Call, CallSite
from eagerdbg._tf.ops import kernels, tensors
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor
from eagerdbg.data_mode.pipeline import rows
from eagerdbg.data_mode.pipeline.label import label_of
from eagerdbg.graphs import contents
from eagerdbg.training import variables

_FIRST = "_eagerdbg_first_value"
_SMALL_VARIABLE = 4096
_SLOW = re.compile(r"^ReadFile$|PyFunc|^Decode(Image|Jpeg|AndCropJpeg|Png|Gif|Bmp|WebP|Wav)$")


class TracedFunction:
    def __init__(self, traced: ConcreteFunction, captured: Sequence[tf.Tensor], site: CallSite) -> None:
        self.traced = traced
        self.captured: Tensors = list(captured)
        self.label = label_of(site)
        self.is_users = site.function is not None
        self.parameters = bodies.parameters(traced)

    @staticmethod
    def of(call: Call, name: str = "f") -> "TracedFunction":
        """The function that a dataset op has as its argument of this name."""
        return TracedFunction(call[name], call.captured_by(name), call.site)

    @functools.cached_property
    def keeps_rows(self) -> bool:
        return not self.is_users or rows.keeps_rows(self.traced, len(self.parameters))

    @functools.cached_property
    def is_pure(self) -> bool:
        return contents.is_pure(self.traced)

    @property
    def is_slow(self) -> bool:
        """Whether a call takes so long that writing down its input costs nothing in comparison."""
        return any(map(_SLOW.search, bodies.op_types(self.traced)))

    @property
    def may_block(self) -> bool:
        """Whether it waits for a file or for Python."""
        return contents.calls_python(self.traced) or "ReadFile" in bodies.op_types(self.traced)

    def __call__(self, tensors: Tensors, captured: Sequence[tf.Tensor]) -> Tensors:
        return graphs.call(self.traced, tensors, list(captured))


def has_effects(call: Call) -> bool:
    """Whether the program could notice a second run of the stage."""
    return any(map(contents.has_effects, call.functions))


def likeness(function: ConcreteFunction) -> int:
    """The same for functions that have the same ops and constants."""
    nodes = bodies.nodes(function)
    return hash(tuple(node.attr["value"].SerializeToString() if node.op == "Const" else node.op for node in nodes))


def note_first_values(call: Call) -> None:
    """Of the small variables that a stage's functions use. A script that starts one otherwise has changed it."""
    for function in call.functions:
        for handle in function.captured_inputs:
            if isinstance(handle, tensors.EagerTensor) and kernels.is_handle(handle) and _FIRST not in vars(handle):
                value = variables.read(handle)
                is_small = value is not None and value.shape.num_elements() <= _SMALL_VARIABLE
                vars(handle)[_FIRST] = value if is_small else None


def first_value(handle: Handle) -> TfTensor | None:
    """When a pipeline that uses the variable was first opened."""
    return vars(handle).get(_FIRST)
