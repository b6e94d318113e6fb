"""Now and then, measures what a tensor's health cannot tell."""

import numpy as np

from eagerdbg._tf import decoders
from eagerdbg._tf.ops import tensors
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.sites import FilteredSite
from eagerdbg.trace import events
from eagerdbg.trace.records import Array
from eagerdbg.trace.sites import DECODERS

NOW_AND_THEN = frozenset({"MatMul", "Sigmoid", "Tanh"})
TYPES = DECODERS | NOW_AND_THEN
_MAX_VALUES = 1 << 16
_LARGE = 50.0
_COLUMNS_NAMED = 3
#: Beyond this, a tanh passes on less than 2% of its gradient.
_FLAT = 0.99
_IMAGES_REMEMBERED = 1_000_000
#: The hashes of the images that decode in silence, so that only the first epoch pays.
_quiet_images: set[int] = set()


def _decoder_warning(content: bytes, serial: int) -> events.DecoderWarning | None:
    if hash(content) in _quiet_images:
        return None
    if text := decoders.warning_about(content):
        return events.DecoderWarning(serial, text)
    if len(_quiet_images) < _IMAGES_REMEMBERED:
        _quiet_images.add(hash(content))
    return None


def _columns(matrix: Array, serial: int) -> events.LargeColumns | None:
    sizes = np.abs(matrix[: max(_MAX_VALUES // matrix.shape[1], 1)].astype(np.float64)).max(axis=0)
    if not np.isfinite(sizes).all() or sizes.max() <= _LARGE:
        return None
    largest = [(int(column), float(sizes[column])) for column in np.argsort(-sizes, kind="stable")[:_COLUMNS_NAMED]]
    return events.LargeColumns(serial, largest, float(np.sort(sizes)[(len(sizes) - 1) // 2]))


def _saturation(outputs: Array, is_sigmoid: bool, serial: int) -> events.Saturation:
    as_tanh = outputs.reshape(-1)[:_MAX_VALUES].astype(np.float64)
    if is_sigmoid:
        as_tanh = 2 * as_tanh - 1
    return events.Saturation(serial, float(np.mean(np.abs(as_tanh) > _FLAT)))


@np.errstate(all="ignore")
def look(op: ExecutedOp, site: FilteredSite, serial: int) -> events.Event | None:
    """For an op of one of the TYPES. It looks at the 1st, 2nd, 4th... run of each site, and at each new image."""
    if op.type in DECODERS:
        return None if op.error else _decoder_warning(op.inputs[0].numpy(), serial)
    site.runs += 1
    if site.runs & (site.runs - 1) or site.mode == "ops" or site.site.phase != "forward" or op.error:
        return None
    array = tensors.as_array(op.inputs[0] if op.type == "MatMul" else op.outputs[0])
    if array is None or not array.size or "float" not in array.dtype.name:
        return None
    if op.type != "MatMul":
        return _saturation(array, op.type == "Sigmoid", serial)
    return None if site.site.attrs.get("transpose_a") else _columns(array, serial)
