"""What runs in place of each dataset: its version with ids, ending in a log that takes the ids off again."""

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import (
    Dataset,
    Spec,
    Tensors,
    Variant,
    call_notes,
    calls,
    checkpoints,
    iterator_states,
    iterators,
    rings,
)
from eagerdbg._tf.data.plain_pipelines import PlainPipeline
from eagerdbg._tf.data.rings import Limits, Ring
from eagerdbg._tf.data.streams import Stream
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import Handle
from eagerdbg.data_mode.compiled import carrier
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import Carrier
from eagerdbg.data_mode.compiled.origins import Unknown
from eagerdbg.data_mode.pipeline import functions
from eagerdbg.data_mode.pipeline.stage import stage_of
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.training.phases import Phase, Phases

#: How many pipelines keep their logs when no iterator is reading them.
_IDLE_LOGS = 4
CHECKPOINTED = "its iterator is in a checkpoint, which has to stay readable without eagerdbg"


class Pipeline:
    def __init__(self, dataset: Dataset, registry: "Registry") -> None:
        self.plain: Variant = call_notes.plain_variant(dataset)
        self.spec: Spec = dataset.element_spec
        self._registry = registry
        self.log: Ring | None = None
        self.keeps_rows_on_error = False
        #: As of its last iterator.
        self.phase: Phase | None = None
        self.dataset = weakref.ref(dataset)
        #: These are about its last iterator.
        self.opened_at = self.count_at_opening = self.errors = 0
        self.iterators: weakref.WeakSet[Opening] = weakref.WeakSet()

    @functools.cached_property
    def tensorflows(self) -> PlainPipeline:
        return PlainPipeline(self.dataset())

    @property
    def has_to_run_plain(self) -> bool:
        with unseen():
            return checkpoints.has_to_run_plain(self.tensorflows)

    @functools.cached_property
    def carried(self) -> Carried:
        try:
            with unseen():
                skips = self.keeps_rows_on_error = self._registry.skips_errors
                return Carrier(taps_all=skips, keeps_rows_on_error=skips).carry(self.plain)
        except Exception as error:
            # Whatever went wrong, the program still gets its data.
            why = f"eagerdbg could not add ids to this pipeline ({type(error).__name__}: {str(error)[:200]})"
            carrier.keep_plain(self.plain, why)
            return Carried(Stream(self.plain, calls.specs_of(self.plain)), Unknown(why))

    @functools.cached_property
    def options(self) -> tf.data.Options:
        return iterators.options_of(self.plain)

    def _logging(self, stream: Stream) -> Stream:
        if self.log is None:
            devices = self.options.experimental_distribute.num_devices or 1
            depth = self._registry.depth
            limits = Limits(min(4, depth.elements) * devices, depth.elements * devices, depth.size)
            self.log = Ring(stream.specs, limits, self.carried.origin.rows)
        return self.log.fed_by(stream, self.carried.count)

    def _standing_in(self, stream: Stream) -> Variant:
        stream = rings.unfused(stream)
        calls.stand_in(stream.variant, self.plain)
        calls.set_specs(stream.variant, stream.specs)
        return stream.variant

    @functools.cached_property
    def _unlogged(self) -> Variant:
        with unseen():
            return self._standing_in(self.carried.without_ids("").stream)

    @functools.cached_property
    def _logged(self) -> Variant:
        with unseen():
            variant = self._standing_in(self._logging(self.carried.stream))
        self._registry.note_logged(variant, self)
        return variant

    @functools.cached_property
    def for_iterator(self) -> Variant:
        """tf.data would add a prefetch after the log, which would then run ahead of the program by any amount."""
        with unseen():
            stream = self.carried.stream
            options = self.options
            is_wanted = False not in (options.autotune.enabled, options.experimental_optimization.inject_prefetch)
            if is_wanted and not stage_of(self.plain).is_asynchronous:
                stream = iterators.with_prefetch(stream)
            return iterator_states.counted(self._logging(stream)).variant

    def variant(self, logged: bool) -> Variant:
        if self.has_to_run_plain:
            return self.plain
        if logged and self._registry.is_on and self.carried.origin.width:
            return self._logged
        return self._unlogged if carrier.has_state(self.plain) else self.plain

    def stays_plain(self) -> None:
        carrier.keep_plain(self.plain, "a stage that does not pass sources on, such as snapshot, is built on it")

    def opened(self) -> None:
        assert self.log is not None
        self.errors = 0
        self.count_at_opening = self.log.count()
        for tap in self.carried.taps:
            tap.count_at_opening = tap.ring.count()
            if tap.gauge is not None:
                tap.gauge.forget_failed()
        for call in self.calls:
            call.notes["openings"] = call.notes.get("openings", 0) + 1

    @functools.cached_property
    def likeness(self) -> int:
        """The same for pipelines whose functions compute the same."""
        return hash(tuple(functions.likeness(function) for call in self.calls for function in call.functions))

    @property
    def calls(self) -> list[calls.Call]:
        return list(filter(None, map(calls.call_of, calls.upstream(self.plain))))


@dataclass(eq=False)
class Opening:
    """Kept with an iterator. It is the guard's `checkpoints.Runner`."""

    pipeline: Pipeline
    registry: "Registry"
    #: How many elements the pipeline's log had seen before.
    count_at_opening: int
    has_ids: bool = True
    #: Running two pipelines would slow the training down.
    keeps_ours: bool = False

    @property
    def _log(self) -> Ring:
        assert self.pipeline.log is not None
        return self.pipeline.log

    def is_unread(self) -> bool:
        return self._log.count() == self.count_at_opening

    def last_elements(self, pulls: int | None) -> list[Tensors]:
        return [entry.tensors for entry in self._log.entries() if entry.number >= self.count_at_opening]

    def went_plain(self) -> None:
        self.has_ids = False
        self.pipeline.iterators.discard(self)
        if not self.pipeline.iterators:
            # A later element could have the values of one in the log, and be taken for it.
            self._log.clear()
        self.registry.note_plain(self.pipeline.dataset(), CHECKPOINTED)


@dataclass(frozen=True)
class Depth:
    """How many of its last elements a pipeline's log keeps: `elements`, or as many as fill `size` bytes."""

    elements: int = 256
    size: int = 256 << 20


class Registry:
    """The pipelines that the program has run."""

    def __init__(self) -> None:
        self.is_on = False
        self.depth = Depth()
        self.phases = Phases()
        #: Gives the elements that a pipeline's iterators are to have in place of its own, if any.
        self.stand_in: Callable[[Pipeline], Stream | None] = lambda _: None
        #: Whether the pipelines that start from here on are built so that they can go on after an error.
        self.skips_errors = False
        self.error_callbacks: list[Callable[[Exception], bool]] = []
        self.logged: weakref.WeakSet[Pipeline] = weakref.WeakSet()
        #: The last ones stay, as a fault may show when the epoch is over and the dataset gone.
        self._recent: collections.deque[Pipeline] = collections.deque(maxlen=_IDLE_LOGS)
        self._idle: weakref.WeakKeyDictionary[Pipeline, int] = weakref.WeakKeyDictionary()
        #: The last datasets that were iterated without ids, each with the reason.
        self.plain: collections.deque[tuple[Dataset, str]] = collections.deque(maxlen=_IDLE_LOGS)
        #: By thread: the iterator that Python is waiting for, and how long it has waited for all so far.
        self.pulling: dict[int, Handle] = {}
        self.waited: dict[int, float] = collections.defaultdict(float)
        self._by_variant: weakref.WeakValueDictionary[int, Pipeline] = weakref.WeakValueDictionary()

    def forget(self) -> None:
        self.is_on = False
        self.phases = Phases()
        for pipeline in list(self.logged):
            if pipeline.log is not None:
                with unseen():
                    pipeline.log.clear()
        for each in (self._recent, self._idle, self.plain, call_notes.generator_failures):
            each.clear()

    def note_logged(self, variant: Variant, pipeline: Pipeline) -> None:
        self._by_variant[id(variant)] = pipeline
        self.logged.add(pipeline)
        self._used(pipeline)

    def _used(self, pipeline: Pipeline) -> None:
        """Empties the logs that have been idle since the last look, so that many datasets cost no more than a few."""
        if pipeline in self._recent:
            self._recent.remove(pipeline)
        elif len(self._recent) == _IDLE_LOGS:
            self._idle[self._recent[0]] = -1
        self._recent.append(pipeline)
        self._idle.pop(pipeline, None)
        for idle, before in list(self._idle.items()):
            if idle.log is not None and not idle.iterators:
                self._idle[idle] = idle.log.count()
                if self._idle[idle] == before:
                    for ring in (idle.log, *(tap.ring for tap in idle.carried.taps)):
                        ring.clear()
                    del self._idle[idle]

    def iterating(self, dataset: Dataset, whole: Dataset | None = None) -> None:
        if tf.is_symbolic_tensor(call_notes.plain_variant(dataset)) or pause.state.paused:
            return
        pipeline = call_notes.substitute_of(dataset)
        why = carrier.why_no_call(call_notes.plain_variant(dataset))
        if pipeline is not None:
            origin = pipeline.carried.origin
            if origin.width and not pipeline.has_to_run_plain:
                return
            why = origin.why if isinstance(origin, Unknown) else CHECKPOINTED
        dataset = dataset if whole is None else whole
        # TensorFlow and Keras also make datasets for themselves.
        if why != carrier.BUILT_EARLIER or call_notes.has_earlier_stage(dataset):
            self.note_plain(dataset, why)

    def note_plain(self, dataset: Dataset, why: str) -> None:
        others = [each for each in self.plain if each[0] is not dataset]
        self.plain.clear()
        self.plain += [*others, (dataset, why)]

    @contextlib.contextmanager
    def opening(self, variant: Variant, iterator: Handle) -> Iterator[Variant]:
        pipeline = self._by_variant.get(id(variant))
        if pipeline is None:
            yield variant
            return
        runnable = pipeline.for_iterator
        with unseen():
            pipeline.phase = self.phases.begin(pipeline.likeness)
            pipeline.opened_at = call_notes.next_moment()
            for call in pipeline.calls:
                functions.note_first_values(call)
            other = self.stand_in(pipeline)
        if other:
            yield other.variant
            return
        with unseen():
            pipeline.opened()
            self._used(pipeline)
        opening = Opening(pipeline, self, pipeline.count_at_opening)
        iterators.set_note(iterator, opening)
        pipeline.iterators.add(opening)
        progress = checkpoints.Progress(pipeline.tensorflows, runnable, opening)
        checkpoints.set_progress(iterator, progress)
        with progress.opening():
            yield runnable

    def failed(self, iterator: Handle, error: Exception) -> bool:
        if (opening := iterators.note_of(iterator)) is not None:
            opening.pipeline.errors += 1
            vars(error)["_eagerdbg_opening"] = weakref.ref(opening.pipeline)
        if not iterators.is_of_a_replica(iterator):
            vars(error)["_eagerdbg_has_ids"] = opening is not None and opening.has_ids
        return any(callback(error) for callback in list(self.error_callbacks))

    def behind(self, error: Exception) -> list[Pipeline]:
        """The pipelines that an error may have come out of, the likeliest first."""
        if vars(error).get("_eagerdbg_has_ids") is False:
            return []
        if (noted := vars(error).get("_eagerdbg_opening")) and (pipeline := noted()):
            return [pipeline]
        if not messages.is_from_iterator(error):
            return []
        running = [each for each in self.logged if each.iterators or each in self._recent]
        return sorted(running, key=lambda each: (bool(each.iterators), each.opened_at), reverse=True)

    def plain_behind(self, error: Exception) -> list[Dataset]:
        """As `behind`, for the datasets that run without ids."""
        if vars(error).get("_eagerdbg_has_ids", not messages.is_from_iterator(error)):
            return []
        return [dataset for dataset, _ in reversed(self.plain)]

    def tracked(self, iterator: Handle) -> None:
        """An iterator that goes over to TensorFlow's pipeline before it is read has nothing to catch up on."""
        opening = iterators.note_of(iterator)
        progress = checkpoints.progress_of(iterator)
        if opening is None or progress is None or not tf.executing_eagerly():
            return
        with unseen():
            plain = opening.pipeline.tensorflows
            # TensorFlow is going to refuse to save a generator, and ours may have been started by now.
            if opening.is_unread() and plain.can_rewind() and not plain.has_generator():
                progress.start_over_plain(iterator)


registry = Registry()
