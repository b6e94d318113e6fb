"""Has every op that writes a dataset out as a graph take the pipeline that TensorFlow built."""

from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_dataset_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Variant

_OPS = "DatasetToGraph", "DatasetToGraphV2", "DatasetFingerprint"


def tensorflows_own(variant: Variant) -> Variant:
    """For a variant that the guard or debug mode gave out, the one that it stands for. Any other stays as it is."""
    variant = getattr(variant, "_eagerdbg_original", variant)
    return getattr(variant, "_eagerdbg_plain", variant)


def _write_out(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args:
        return original(tensorflows_own(args[0]), *args[1:], **kwargs)
    if "input_dataset" in kwargs:
        kwargs["input_dataset"] = tensorflows_own(kwargs["input_dataset"])
    return original(**kwargs)


def install(patches: Patches) -> None:
    for op in _OPS:
        patches.wrap(gen_dataset_ops, getattr(tf.raw_ops, op).__name__, _write_out)
        patches.wrap(tf.raw_ops, op, _write_out)
