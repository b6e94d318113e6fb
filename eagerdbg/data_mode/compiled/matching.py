"""Finds, by value, the logged elements that some tensors are."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Tensors, codec
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled.origins import Ids, as_ids
from eagerdbg.data_mode.compiled.pipelines import Pipeline

#: With less information than this, a match of a part of an element, such as its labels, may be chance.
_TELLING_BITS = 32
_VALUES_WEIGHED = 4096


def array_of(tensor: TfTensor) -> np.ndarray:
    return np.asarray(tensor.numpy(), object) if tensor.dtype == tf.string else np.asarray(tensor)


def same(first: np.ndarray, second: np.ndarray) -> bool:
    """Bit for bit."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.dtype == object:
        return bool(np.array_equal(first, second))
    start = slice(64)
    return first.flat[start].tobytes() == second.flat[start].tobytes() and first.tobytes() == second.tobytes()


@np.errstate(invalid="ignore")
def _bits(array: np.ndarray) -> float:
    """Roughly how much it would take to write down the changes from each value to the next."""
    values = array.flat[:: max(1, array.size // _VALUES_WEIGHED)]
    if values.dtype == object:
        return 4.0 * sum(map(len, set(values)))
    changes = values[1:][values[1:] != values[:-1]]
    distinct = len(np.unique(values.astype(np.complex128)))
    is_fraction = array.dtype.kind not in "biu" and bool(np.any(values.astype(np.complex128).real % 1))
    return len(changes) * float(np.log2(max(distinct, 1))) + (16.0 * distinct if is_fraction else 0.0)


def are_telling(tensors: Tensors) -> bool:
    return sum(_bits(array_of(tensor)) for tensor in tensors) >= _TELLING_BITS


def has_value(tensor: object) -> bool:
    return isinstance(tensor, tf.Tensor) and tensor.dtype not in (tf.variant, tf.resource)


def components(element: object) -> Tensors:
    """The dense tensors of an element, with the parts of its sparse and ragged ones."""
    return list(filter(has_value, tf.nest.flatten(codec.flatten(element), expand_composites=True)))


def places(given: Sequence[TfTensor], own: Sequence[Tensors]) -> dict[int, tuple[int, int]]:
    """For each given tensor that is in one of some batches: which, and its place there. Equal ones go in order."""
    arrays: dict[tuple[int, int], np.ndarray] = {}
    for batch, tensors in enumerate(own):
        arrays |= {(batch, at): array_of(tensor) for at, tensor in enumerate(tensors) if has_value(tensor)}
    found: dict[int, tuple[int, int]] = {}
    for position, tensor in enumerate(given):
        if has_value(tensor):
            equal = [place for place, array in arrays.items() if same(array, array_of(tensor))]
            if equal:
                found[position] = next((place for place in equal if place not in found.values()), equal[0])
    return found


@dataclass(eq=False)
class Logged:
    pipeline: Pipeline
    number: int
    tensors: Tensors

    @property
    def ids(self) -> Ids:
        return as_ids(self.tensors[self.pipeline.carried.count :])

    @property
    def flat(self) -> Tensors:
        """The element's own tensors, as tf.data carries them."""
        return self.tensors[: self.pipeline.carried.count]

    @functools.cached_property
    def element(self) -> object:
        return Codec(self.pipeline.spec).unpack(self.flat)

    @functools.cached_property
    def arrays(self) -> list[np.ndarray]:
        return list(map(array_of, components(self.element)))


@dataclass(frozen=True)
class Match:
    logged: Logged
    #: The positions of the given tensors that it accounts for.
    given: frozenset[int]
    #: That of the most telling of them. The others, such as a few labels, may be the same in another element.
    main: int
    is_complete: bool
    is_telling: bool
    size: int
    #: The rows of the element that they are, and how many it has; None for all.
    rows: tuple[range, int] | None

    @property
    def strength(self) -> tuple[bool, bool, bool, int]:
        return self.is_telling, self.is_complete, self.rows is None, self.size


def _match(logged: Logged, given: Sequence[np.ndarray], rows: tuple[range, int] | None) -> Match | None:
    own = logged.arrays
    if rows:
        own = [array[rows[0].start : rows[0].stop] for array in own if array.shape[:1] == (rows[1],)]
    equal = list(filter(None, ([at for at, candidate in enumerate(given) if same(candidate, array)] for array in own)))
    bits = {first: _bits(given[first]) for first, *_ in equal}
    size = sum(given[at].size for at in bits)
    is_complete = len(equal) == len(logged.arrays)
    is_telling = sum(bits.values()) >= _TELLING_BITS
    if not size or not (is_telling or (is_complete and rows is None)):
        return None
    return Match(
        logged,
        frozenset(at for positions in equal for at in positions),
        max(bits, key=bits.__getitem__),
        is_complete,
        is_telling,
        size,
        rows,
    )


def _slices(logged: Logged, given: Sequence[np.ndarray]) -> set[tuple[range, int]]:
    """The runs of rows that one of the given arrays is."""
    found: set[tuple[range, int]] = set()
    for array in logged.arrays:
        for part in given:
            if part.ndim and array.ndim and part.shape[1:] == array.shape[1:] and 0 < len(part) < len(array):
                starts = (at for at in range(len(array) - len(part) + 1) if same(array[at : at + len(part)], part))
                found.update((range(at, at + len(part)), len(array)) for at in starts)
    return found


def _candidates(logs: Sequence[Logged], given: Sequence[np.ndarray]) -> Iterator[Match]:
    whole = list(filter(None, (_match(logged, given, None) for logged in logs)))
    yield from whole
    if not any(match.is_telling for match in whole):
        for logged in logs:
            yield from filter(None, (_match(logged, given, rows) for rows in _slices(logged, given)))


def matches(pipelines: Sequence[Pipeline], tensors: Tensors) -> list[list[Match]]:
    """For each element among the tensors, the matches that fit it equally well, the newest first."""
    logs = [Logged(pipeline, *entry) for pipeline in pipelines if pipeline.log for entry in pipeline.log.entries()]
    ranked = sorted(
        _candidates(logs, list(map(array_of, tensors))),
        key=lambda match: (match.strength, match.logged.pipeline.opened_at, match.logged.number),
    )
    groups: list[list[Match]] = []
    for match in reversed(ranked):
        rivals = next((group for group in groups if match.main in group[0].given), None)
        if rivals is None and (match.is_telling or not groups or _is_sibling(match, groups[0][0])):
            groups.append([match])
        elif rivals and rivals[0].strength == match.strength:
            rivals.append(match)
    return groups


def _is_sibling(match: Match, best: Match) -> bool:
    """Whether it is another replica's share of the same step."""
    return match.is_complete and match.logged.pipeline is best.logged.pipeline
