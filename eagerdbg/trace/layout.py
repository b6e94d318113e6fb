"""The byte layout of what we add to each of tfdbg's execution records.

The `op` field holds a header, one link per input, and one block per measured tensor.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from eagerdbg.trace.health import Measures

FORMAT_VERSION = 1
OP_FIELD, VALUES_FIELD, ERROR_FIELD, ORDER_FIELD = 1000, 1001, 1002, 1006
#: The kind of event that has the values of an earlier op, whose serial number is its id.
VALUES_EVENT = "values"
SUFFIXES = ("source_files", "stack_frames", "graphs", "execution", "graph_execution_traces", "metadata")

#: Stands for "none" among serial numbers and element ids.
ABSENT = -1

# Flags. The first three say that some output is like that.
HAS_NAN, HAS_INF, ALL_ZERO, FAILED, BAD_INPUT = 1, 2, 4, 8, 16
NON_FINITE = HAS_NAN | HAS_INF
TROUBLE = NON_FINITE | FAILED
# A block's own flags.
INTEGER, TOO_LARGE = 1, 2

HEADER = struct.Struct("<qqqqIifHB")
MAX_INPUTS = 0xFFFF
LINK = struct.Struct("<qi")
FLOAT_BLOCK = struct.Struct("<iB5q3d")
# Doubles would round the extremes of 64-bit integers, so these are stored as sign and magnitude.
INTEGER_BLOCK = struct.Struct("<iB5qQQd")
#: One for each block, in a field of their own.
ORDER = struct.Struct("<d")
_BLOCK_START = struct.Struct("<iB")
_MIN_NEGATIVE = 4
_MAX_NEGATIVE = 8


class Header(NamedTuple):
    serial: int
    step: int
    element: int
    forward: int
    site: int
    number: int
    duration: float
    input_count: int
    flags: int


def integer_block(slot: int, measures: Measures) -> bytes:
    *counts, low, high, mean = measures
    flags = INTEGER | _MIN_NEGATIVE * (low < 0) | _MAX_NEGATIVE * (high < 0)
    return INTEGER_BLOCK.pack(slot, flags, *counts, abs(low), abs(high), mean)


def in_slot(block: bytes, slot: int) -> bytes:
    """The block of a tensor, for another op that has the tensor in this slot."""
    _, flags = _BLOCK_START.unpack_from(block)
    return _BLOCK_START.pack(slot, flags) + block[_BLOCK_START.size :]


def with_too_large(blocks: bytes, slots: tuple[int, ...]) -> bytes:
    """The blocks, with those of these slots flagged."""
    if not slots:
        return blocks
    flagged = bytearray(blocks)
    for number, (slot, *_) in enumerate(FLOAT_BLOCK.iter_unpack(blocks)):
        if slot in slots:
            flagged[number * FLOAT_BLOCK.size + 4] |= TOO_LARGE
    return bytes(flagged)


def header_of(data: bytes) -> Header:
    if len(data) < HEADER.size:
        raise ValueError("the op's header is missing")
    header = Header(*HEADER.unpack_from(data))
    blocks = len(data) - links_end(header.input_count)
    if blocks < 0 or blocks % FLOAT_BLOCK.size:
        raise ValueError("the op's parts do not add up to its length")
    return header


def links_end(input_count: int) -> int:
    return HEADER.size + LINK.size * input_count


def measures_of(block: bytes) -> Measures:
    _, flags, *measures = FLOAT_BLOCK.unpack(block)
    if flags & INTEGER:
        low, high = INTEGER_BLOCK.unpack(block)[-3:-1]
        measures[5:7] = -low if flags & _MIN_NEGATIVE else low, -high if flags & _MAX_NEGATIVE else high
    return tuple(measures)


def blocks_of(data: bytes, header: Header) -> Iterator[tuple[int, int, Measures]]:
    """The slot, flags and measures of each measured tensor."""
    for start in range(links_end(header.input_count), len(data), FLOAT_BLOCK.size):
        slot, flags = _BLOCK_START.unpack_from(data, start)
        yield slot, flags, measures_of(data[start : start + FLOAT_BLOCK.size])
