"""Makes eager stateless random ops draw what they draw under XLA, which has other algorithms for them."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_stateless_random_ops, gen_stateless_random_ops_v2

from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import Attrs, TfTensor

__tracebackhide__ = True

OP_TYPES = re.compile(r"Stateless\w*(Random|Normal|Multinomial|Shuffle)\w*|Rng\w+")
#: Is told of an op's type, inputs, attrs and outputs.
Show = Callable[[str, Sequence[TfTensor], Attrs, Sequence[TfTensor]], None]


def compile_each(patches: Patches, wanted: Callable[[], bool], show: Show) -> None:
    """While `wanted()`, each such op is a function of its own, which draws what it would in a larger one."""
    compiled = functools.cache(lambda op: tf.function(op, jit_compile=True, autograph=False, reduce_retracing=True))

    def around(op_type: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not wanted():
            return original(*args, **kwargs)
        with pause.paused():
            outputs = compiled(original)(*args, **kwargs)
        inputs = [each for each in (*args, *kwargs.values()) if isinstance(each, tf.Tensor)]
        show(op_type, inputs, (), tf.nest.flatten(outputs))
        return outputs

    for module in (gen_stateless_random_ops, gen_stateless_random_ops_v2):
        for op_type in filter(OP_TYPES.fullmatch, list(vars(module))):
            name = re.sub(r"(?<=.)([A-Z])", r"_\1", op_type).lower()
            patches.wrap(module, name, functools.partial(around, op_type))
