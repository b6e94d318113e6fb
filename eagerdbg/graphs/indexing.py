"""The ops whose labels or ids only the CPU's own kernels check. It needs no TensorFlow."""

import enum
import functools
import re


class Indexing(enum.Enum):
    """What an op does with its indices. The value is the pattern of its type."""

    LABELS = "SparseSoftmaxCrossEntropyWithLogits"
    GATHER = "Gather|GatherV2|ResourceGather"
    #: The last axis of its indices has one for each of the table's first axes.
    GATHER_ND = "(Resource)?GatherNd"
    #: Every kernel leaves out a negative id, and programs rely on that.
    SEGMENTS = "UnsortedSegment(Sum|Prod|Min|Max)"
    SCATTER = "ResourceScatter(Add|Sub|Mul|Div|Min|Max|Update)"
    SCATTER_ND = "ScatterNd|(Tensor|Resource)Scatter(Nd)?(Add|Sub|Min|Max|Update)"


@functools.lru_cache(maxsize=4096)
def of(op_type: str) -> Indexing | None:
    return next((indexing for indexing in Indexing if re.fullmatch(indexing.value, op_type)), None)


def position(op_type: str) -> int:
    """Which of the op's inputs has the indices."""
    return 0 if op_type == "ScatterNd" else 1
