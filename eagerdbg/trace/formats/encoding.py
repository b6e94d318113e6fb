"""Builds execution records by joining bytes, which takes a fraction of the time that protobuf classes do."""

import functools
import math
import struct
from collections.abc import Sequence

from eagerdbg.trace import dtypes, layout, protos, tensor_proto, tfrecord
from eagerdbg.trace.sites import TensorType

#: protobuf cannot parse a message of 2 GiB, and a reader holds a record in memory twice.
MAX_RECORD_BYTES = 1 << 30

_DEBUG_MODES = {"ops": protos.NO_TENSOR, "health": protos.FULL_HEALTH, "full": protos.FULL_TENSOR}
_EXECUTION, _INPUT_IDS, _OUTPUT_IDS, _TENSOR_PROTOS = 9, 4, 5, 7
_WALL_TIME = struct.Struct("<Bd")
_SLOT = struct.Struct("<Bi")
_TIME_TAG = 1 << 3 | 1
_ID_BYTES = 8
_JOIN_BELOW = 1 << 15
#: The end of a FULL_HEALTH vector: -inf, +inf, NaN, negative, zero and positive counts.
HEALTH_COUNTS = struct.Struct("<6d")

_field_start = functools.lru_cache(maxsize=4096)(protos.field_start)
NO_OUTPUT = _field_start(_TENSOR_PROTOS, 0)

_PAIRS = [bytes([number & 0x7F | 0x80, number >> 7 | 0x80]) for number in range(1 << 14)]


@functools.lru_cache(maxsize=256)
def _high_bytes(number: int) -> bytes:
    return _PAIRS[number & 0x3FFF] + _PAIRS[number >> 14 & 0x3FFF] + b"\x80\x00"


def tensor_id(number: int) -> bytes:
    """A varint padded to a fixed width, so that a site's records all have the same shape."""
    return _PAIRS[number & 0x3FFF] + _high_bytes(number >> 14)


@functools.lru_cache(maxsize=4096)
def health_prefix(kind: TensorType) -> bytes:
    """What precedes HEALTH_COUNTS in the `tensor_protos` entry of one output."""
    shape = kind.shape or ()
    constants = struct.pack("<5d", -1, -1, kind.dtype, len(shape), math.prod(shape))
    start = tensor_proto.content_prefix(dtypes.number_of("float64"), (11,), 88) + constants
    return _field_start(_TENSOR_PROTOS, len(start) + HEALTH_COUNTS.size) + start


def output_start(length: int) -> bytes:
    """What precedes the TensorProto of an output."""
    return _field_start(_TENSOR_PROTOS, length)


def output_value(proto: Sequence[bytes]) -> list[bytes]:
    return [output_start(sum(map(len, proto))), *proto]


def slot_start(slot: int, length: int) -> bytes:
    """What precedes the TensorProto of a value that tfdbg has no place for."""
    start = _SLOT.pack(1 << 3 | 5, slot) + _field_start(2, length)
    return _field_start(layout.VALUES_FIELD, len(start) + length) + start


def slot_value(slot: int, proto: Sequence[bytes]) -> list[bytes]:
    return [slot_start(slot, sum(map(len, proto))), *proto]


def own_fields(op: bytes, orders: bytes) -> bytes:
    return _field_start(layout.OP_FIELD, len(op)) + op + _field_start(layout.ORDER_FIELD, len(orders)) + orders


def error_field(error_type: str, message: str) -> bytes:
    text = f"{error_type}: {message}".encode(errors="backslashreplace")
    return protos.field_start(layout.ERROR_FIELD, len(text)) + text


class RecordEncoder:
    """Encodes the executions of one site."""

    def __init__(
        self, op_type: str, mode: str, inputs: int, outputs: int, host: str, frames: list[str], device: int
    ) -> None:
        constant = protos.Execution(
            op_type=op_type,
            num_outputs=outputs,
            tensor_debug_mode=_DEBUG_MODES[mode],
            code_location={"host_name": host, "stack_frame_ids": frames},
            output_tensor_device_ids=[device] * outputs,
        )
        self._before_inputs = constant.SerializeToString() + _field_start(_INPUT_IDS, inputs * _ID_BYTES)
        self.before_outputs = _field_start(_OUTPUT_IDS, outputs * _ID_BYTES)
        self._length = len(self._before_inputs) + len(self.before_outputs) + (inputs + outputs) * _ID_BYTES
        self._starts: dict[tuple[int, int], tuple[bytes, bytes]] = {}

    def start(self, entries_length: int) -> bytes:
        """What lies between a record's time and the ids of its inputs."""
        return _field_start(_EXECUTION, self._length + entries_length) + self._before_inputs

    def encode(self, time: float, input_ids: bytes, output_ids: bytes, vectors: bytes, own: bytes) -> bytes:
        """A record without values. `vectors` are the `tensor_protos` entries, and `own` is from `own_fields`."""
        rest = input_ids, self.before_outputs, output_ids, vectors, own
        starts = self._starts.get((len(vectors), len(own)))
        if starts is None:
            start = self.start(len(vectors))
            starts = tfrecord.header(_WALL_TIME.size + len(start) + sum(map(len, rest))), start
            self._starts[len(vectors), len(own)] = starts
        data = b"".join((_WALL_TIME.pack(_TIME_TAG, time), starts[1], *rest))
        return starts[0] + data + tfrecord.footer(data)

    def encode_with_values(
        self, time: float, input_ids: bytes, output_ids: bytes, outputs: list[bytes], own: bytes, rest: list[bytes]
    ) -> bytes | list[bytes]:
        """A large record comes in pieces, so that its values are not copied. `rest` are further fields of the event."""
        start = [
            _WALL_TIME.pack(_TIME_TAG, time),
            self.start(sum(map(len, outputs))),
            input_ids,
            self.before_outputs,
            output_ids,
        ]
        pieces = [*start, *outputs, own, *rest]
        length = sum(map(len, pieces))
        if length < _JOIN_BELOW:
            return tfrecord.frame(b"".join(pieces))
        return [tfrecord.header(length), *pieces, tfrecord.footer(*pieces)]
