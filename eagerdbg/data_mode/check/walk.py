"""Walks a whole pipeline, and collects everything that is wrong with it."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Dataset, Tensors, codec, datasets
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.recipes import Built
from eagerdbg.data_mode.check.mode_off import Watched, compare_with_mode_off
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import Fault, findings
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.stages.stage import Stage, blame_of
from eagerdbg.errors import UsageError
from eagerdbg.trace import health, tags
from eagerdbg.trace.check_report import CheckReport, StageSummary
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source

#: The default limit for a dataset that is endless, and for one that may be.
ENDLESS_LIMIT, UNSURE_LIMIT = 1_000, 100_000


def _non_finite_arrays(element: Any) -> list[np.ndarray[Any, Any]]:
    parts = [
        part
        for leaf in codec.flatten(element)
        if not isinstance(leaf, datasets.DatasetV2)
        for part in tf.nest.flatten(leaf, True)
    ]
    tensors = [part for part in parts if isinstance(part, tf.Tensor)]
    numbers = [tensor for tensor in tensors if tensor.dtype.is_floating or tensor.dtype.is_complex]
    arrays = [np.asarray(part.numpy()) for part in numbers]
    return [array for array in arrays if not np.isfinite(array).all()]


class _Check:
    def __init__(self) -> None:
        self.watched: dict[DebugDataset, Watched] = {}
        self.problems: dict[Any, Problem] = {}
        self.may_be_endless = False
        #: For each source, the stages that gave a non-finite element with it, and all the sources of that element.
        self._non_finite: dict[Source, set[tuple[Stage, frozenset[Source]]]] = {}

    def _add(self, problem: Problem) -> None:
        # A repeated dataset brings the same element round again.
        known = problem.sources and all(source.kind != "unknown" for source in problem.sources)
        key = problem.kind, problem.stage, problem.line, problem.sources if known else (problem.index, problem.message)
        self.problems.setdefault(key, problem)

    def issue(self, fault: Fault, stage: Stage, message: str) -> None:
        self._add(Problem(fault.value, stage.name, *stage.place, message))

    def failed(self, fault: Fault, error: BaseException | None, stage: Stage, position: int | None = None) -> None:
        message = messages.first_line(error) if error else "an error in a TensorFlow kernel"
        if blame := error and blame_of(error):
            message = "; ".join([message, *blame.details])
            self._add(Problem(fault.value, blame.stage, *blame.place, message, blame.index, tags.sources(blame.tag)))
        else:
            self._add(Problem(fault.value, stage.name, *stage.place, message, position))

    def _look_at(self, stage: Stage, index: int, tag: bytes, element: Any) -> None:
        arrays = _non_finite_arrays(element)
        if not arrays:
            return
        seen = tags.element(stage.name, index, tag)
        suspects = [(seen.sources, arrays)]
        dense = all(isinstance(leaf, tf.Tensor) for leaf in codec.flatten(element))
        if seen.rows and dense and all(array.shape[:1] == (len(seen.rows),) for array in arrays):
            suspects = [(sources, [array[row, ...] for array in arrays]) for row, sources in enumerate(seen.rows)]
        for sources, values in suspects:
            healths = [found for array in values if (found := health.health_of(array))]
            nan, inf = sum(each.nan_count for each in healths), sum(each.inf_count for each in healths)
            if (nan or inf) and self._first_shows_in(stage, sources):
                message = f"{nan} NaN, {inf} infinite"
                self._add(Problem(Fault.NON_FINITE.value, stage.name, *stage.place, message, index, sources))

    def _first_shows_in(self, stage: Stage, sources: tuple[Source, ...]) -> bool:
        """False for a value that an earlier stage gave, in a part of this element or in a batch that held it."""
        exact = frozenset(source for source in sources if source.index is not None)
        earlier = (each for source in exact for each in self._non_finite.get(source, ()))
        if any(origin is not stage and (known <= exact or exact <= known) for origin, known in earlier):
            return False
        for source in exact:
            self._non_finite.setdefault(source, set()).add((stage, exact))
        return True

    def built(self, debug: DebugDataset, built: Built, functions: list[StageFunction]) -> None:
        endless = built.kind is Kind.from_generator or built.dataset.cardinality() == tf.data.INFINITE_CARDINALITY
        self.may_be_endless |= bool(endless)
        stage = debug.stage
        if stage.inner:
            return
        self.watched[debug] = watched = Watched(debug, built, functions)
        element_codec = codec.Codec(built.dataset.element_spec)
        encoded = any(function.users is None for function in functions) and built.kind is Kind.map

        def observe(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
            watched.count += 1
            self._look_at(stage, index, tag, tuple(tensors) if encoded else element_codec.unpack(tensors))
            return tag, tensors

        debug.observe(observe)

    def summary(self, watched: Watched) -> StageSummary:
        stage = watched.debug.stage
        stages = {stage, *(function.stage for function in watched.functions)}
        inputs = [self.watched[each].count for each in watched.debug.inputs if each in self.watched]
        spec = codec.describe(watched.built.dataset.element_spec)
        seconds = sum(each.seconds for each in stages) or None
        return StageSummary(stage.name, *stage.place, spec, sum(inputs) if inputs else None, watched.count, seconds)


def _walk(state: _Check, dataset: Dataset, limit: int | None, progress: Callable[[int, int], None]) -> tuple[int, bool]:
    """How many elements the dataset gave, and whether that was all of them."""
    cardinality, last_stage = int(dataset.cardinality()), datasets.debug_side(dataset).stage
    if limit is None and cardinality == tf.data.INFINITE_CARDINALITY:
        limit = ENDLESS_LIMIT
    total = min((bound for bound in (limit, cardinality) if bound is not None and bound >= 0), default=0)
    iterator, count, last_unexplained = iter(dataset), 0, None
    for position in itertools.count():
        unsure = limit is None and cardinality < 0 and state.may_be_endless
        if position == limit or (unsure and position >= UNSURE_LIMIT):
            return count, position == cardinality
        try:
            next(iterator)
            count += 1
        except StopIteration:
            return count, True
        except KeyboardInterrupt:
            return count, False
        except Exception as error:
            if dispatch.is_fatal(error):
                raise
            # A kernel that is stuck on an error repeats it for ever.
            if blame_of(error) is None and last_unexplained == (position - 1, str(error)):
                return count, False
            last_unexplained = position, str(error)
            state.failed(Fault.ERROR, error, last_stage, position)
        progress(position + 1, total)
    raise AssertionError("unreachable")


def check(build: Callable[[], Any], limit: int | None, progress: Callable[[int, int], None]) -> CheckReport:
    """Debug mode has to be on."""
    if isinstance(build, datasets.DatasetV2) or not callable(build):
        raise UsageError("check_dataset takes a function that builds the dataset, such as `lambda: make_dataset()`")
    if limit is not None and limit < 1:
        raise UsageError(f"the limit must be at least 1, not {limit}")
    state = _Check()
    with findings.collected_by(state):
        dataset = build()
        if not isinstance(dataset, datasets.DatasetV2):
            raise UsageError(f"the function must return a tf.data.Dataset, not {type(dataset).__name__}")
        last = datasets.debug_side(dataset)
        if last is None:
            raise UsageError("the function returned a dataset that was built earlier; it has to build one itself")
        for watched in state.watched.values():
            watched.count = 0
        elements, complete = _walk(state, dataset, limit, progress)
        pipeline = [state.watched[debug] for debug in last.walk() if debug in state.watched]
        stages = tuple(map(state.summary, pipeline))
        compare_with_mode_off(pipeline, dataset, state.issue, tuple(state.problems.values()))
    return CheckReport(stages, tuple(state.problems.values()), elements, complete)
