"""The traced function of one stage."""

import functools
import re
from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, graphs
from eagerdbg._tf.data.calls import Call, CallSite
from eagerdbg._tf.types import ConcreteFunction
from eagerdbg.data_mode.pipeline import rows
from eagerdbg.data_mode.pipeline.label import label_of
from eagerdbg.graphs import contents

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

    def __call__(self, tensors: Tensors, captured: Sequence[tf.Tensor]) -> Tensors:
        return graphs.call(self.traced, tensors, list(captured))


def has_effects(call: Call) -> bool:
    """Whether the program could notice a second run of the stage."""
    return any(map(contents.has_effects, call.functions))
