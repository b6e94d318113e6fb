"""Falls back on XLA for the convolutions and poolings that a device's own kernels cannot do."""

import functools
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_nn_ops

from eagerdbg._python.patches import Patches

__tracebackhide__ = True

#: These raise over layouts, groups and dilations, and never over values. So what XLA accepts of them is right.
OP_TYPES = re.compile(r"(Depthwise)?Conv(\d[dD])?\w*|(Avg|Max)Pool\w*")
_FUNCTIONS = re.compile(r"((depthwise_)?conv(\dd)?|(avg|max)_pool)(?!\w*eager_fallback)\w*")


def fall_back(patches: Patches, wanted: Callable[[], bool]) -> None:
    """While `wanted()`, such an op that raises is run again, as a compiled function of its own."""
    compiled = functools.cache(lambda op: tf.function(op, jit_compile=True, autograph=False, reduce_retracing=True))

    def around(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except tf.errors.OpError:
            if not wanted():
                raise
        return compiled(original)(*args, **kwargs)

    for name in filter(_FUNCTIONS.fullmatch, list(vars(gen_nn_ops))):
        patches.wrap(gen_nn_ops, name, around)
