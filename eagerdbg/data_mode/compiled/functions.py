"""The traced function of one stage."""

import functools
import re
from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, graphs
from eagerdbg._tf.data.calls import Call, Site
from eagerdbg._tf.types import ConcreteFunction
from eagerdbg.data_mode.stages import rows
from eagerdbg.data_mode.stages.stage import Stage, name_of

_DEAR = re.compile(r"^ReadFile$|PyFunc|^Decode(Image|Jpeg|AndCropJpeg|Png|Gif|Bmp|WebP|Wav)$")
_HARMLESS = re.compile(
    r"Random|TruncatedNormal|Multinomial|SampleDistorted|^ReadFile$|^MatchingFiles$|^Read|Find|Gather|Size"
)


def stage_of(site: Site) -> Stage:
    stage = Stage(site.kind.name, None if site.function is None else name_of(site.function))
    stage.place = site.place
    return stage


class StageFunction:
    def __init__(self, call: Call, name: str = "f", captured: str = "other_arguments") -> None:
        self.traced: ConcreteFunction = call[name]
        self.captured: Tensors = list(call[captured])
        self.stage = stage_of(call.site)
        self.is_users = call.site.function is not None
        self.parameters = bodies.parameters(self.traced)

    @functools.cached_property
    def keeps_rows(self) -> bool:
        return not self.is_users or rows.keeps_rows(self.traced, len(self.parameters))

    @functools.cached_property
    def is_pure(self) -> bool:
        return not bodies.stateful_ops(self.traced)

    @property
    def is_dear(self) -> bool:
        """Whether a call takes so long that writing down its input costs nothing in comparison."""
        return any(map(_DEAR.search, bodies.op_types(self.traced)))

    def __call__(self, tensors: Tensors, captured: Sequence[tf.Tensor]) -> Tensors:
        return graphs.call(self.traced, tensors, list(captured))


def has_effects(call: Call) -> bool:
    """Whether the program could notice a second run of the stage."""
    functions = [
        value for value in call.arguments.values() if isinstance(value, tf.types.experimental.ConcreteFunction)
    ]
    return any(not _HARMLESS.search(op) for function in functions for op in bodies.stateful_ops(function))
