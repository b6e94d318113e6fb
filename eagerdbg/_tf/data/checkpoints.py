"""Saves and restores an iterator that runs one of our pipelines as an iterator over TensorFlow's own.

The state of a pipeline cannot be translated into that of another. So a save runs TensorFlow's pipeline up to the
iterator's position, with the same seeds, and saves that. The iterator then either goes over to TensorFlow's pipeline,
or keeps ours, and the next save takes up where this one has stopped.
"""

import collections
import contextlib
import enum
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.ops import gen_dataset_ops

from eagerdbg._python import native_stderr, notices
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, Variant, iterator_states, plain_pipelines
from eagerdbg._tf.data.iterator_states import State
from eagerdbg._tf.data.plain_pipelines import PlainPipeline
from eagerdbg._tf.data.shared_seeds import SeedGenerator
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import Handle
from eagerdbg.errors import DivergenceWarning

__tracebackhide__ = True

T = TypeVar("T")
Counts = dict[SeedGenerator, int]
Policy = tf.data.experimental.ExternalStatePolicy

_ELEMENTS_COMPARED = 8
#: Seeds are drawn in pairs, so a count that starts here stays odd until a restore sets it.
_NOT_RESTORED = 1
_NOT_REPEATABLE = (
    "To save this iterator, eagerdbg ran its pipeline again up to the same position, and cannot confirm that it gave "
    "the same elements. A job that resumes from the checkpoint may repeat or miss some of this epoch. Random ops, "
    "deterministic=False and shuffles that were built before eagerdbg was on can be the cause."
)
_EFFECTS_REPEATED = (
    "To save this iterator, eagerdbg runs its pipeline again up to the same position, which repeats the calls of its "
    "{} op. Set experimental_external_state_policy in the dataset's options to avoid that."
)


class Runner(Protocol):
    """Debug mode or the guard, for one iterator."""

    #: Whether the iterator keeps our pipeline after a save, at the price of running both.
    keeps_ours: bool

    def last_elements(self, pulls: int | None) -> list[Tensors] | None:
        """Some of what the iterator gave in that many pulls, up to the last, perhaps among others. None if unknown."""

    def went_plain(self) -> None:
        """The iterator now runs TensorFlow's pipeline."""


class Runs(enum.Enum):
    OURS = enum.auto()
    #: Ours, for good, since TensorFlow's pipeline gave other elements when it was run again.
    OURS_AS_PLAIN_DIFFERS = enum.auto()
    PLAIN = enum.auto()


@dataclass(frozen=True)
class _Saved:
    """TensorFlow's pipeline after some pulls, or with None, at its end."""

    pulls: int | None
    state: State
    counts: Counts


@contextlib.contextmanager
def _unseen(iterator: Handle) -> Iterator[None]:
    with tf.init_scope(), tf.device(iterator.device), pause.paused():
        yield


def _set_counts(counts: Counts) -> None:
    for seeds, count in counts.items():
        seeds.set_count(count)


def _are_alike(first: Tensors, second: Tensors) -> bool:
    for one, other in zip(first, second, strict=False):
        if one.dtype in (tf.variant, tf.resource):
            continue
        if one.shape != other.shape:
            return False
        if one.dtype.is_floating:
            # A function rounds otherwise in a graph than in debug mode.
            are_alike = np.allclose(tf.cast(one, tf.float64), tf.cast(other, tf.float64), atol=1e-6, equal_nan=True)
        else:
            are_alike = np.array_equal(one.numpy(), other.numpy())
        if not are_alike:
            return False
    return True


def _end_alike(repeated: list[Tensors], given: list[Tensors]) -> bool:
    """Whether the last elements of a second run are among those that were `given`, in the same order."""
    remaining = reversed(given)
    wanted = repeated[::-1][: len(given)]
    return all(any(_are_alike(element, candidate) for candidate in remaining) for element in wanted)


def has_to_run_plain(plain: PlainPipeline) -> bool:
    """Whether an iterator has to run TensorFlow's pipeline from its start.

    A policy that lets a save pass over side effects announces saves, and running the pipeline again would repeat them.
    """
    if plain.has_taken_over:
        return True
    if plain.policy not in (Policy.IGNORE, Policy.WARN):
        return False
    return bool(plain.effects()) and "GeneratorDataset" not in plain.op_types()


class Progress:
    """What is kept with an iterator in order to save it. It must not hold the iterator, which holds it."""

    def __init__(self, plain: PlainPipeline, ours: Variant, runner: Runner) -> None:
        """`ours` is the `iterator_states.counted` pipeline that the iterator is about to be opened on."""
        self._plain = plain
        self._ours = ours
        self._runner = runner
        self.runs = Runs.OURS
        self._counts_at_opening: Counts = {}
        #: Where the opening of another iterator has moved a generator: from which count to which.
        self._drawn_by_others: dict[SeedGenerator, dict[int, int]] = {}
        self._saved: _Saved | None = None
        #: Those of which our pipeline has written parts, where TensorFlow's has to write its own.
        self._cache_files_begun: list[bytes] = []

    def _counts(self) -> Counts:
        return {seeds: seeds.count() for seeds in self._plain.generators}

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """Around the op that opens the iterator."""
        with pause.paused():
            self._counts_at_opening = self._counts()
        yield
        for seeds, before in self._counts_at_opening.items():
            if others := list(seeds.users):
                with pause.paused():
                    after = seeds.count()
                for other in others if after > before else ():
                    other._drawn_by_others.setdefault(seeds, {})[before] = after
            seeds.users.add(self)

    def _skip_seeds_of_others(self) -> None:
        for seeds, moves in self._drawn_by_others.items():
            count = before = seeds.count()
            while count in moves:
                count = moves[count]
            if count != before:
                seeds.set_count(count)

    def _open_plain(self, iterator: Handle) -> None:
        """Open TensorFlow's pipeline where the last save has left it, or else as ours was opened."""
        if self._saved is None:
            self._plain.fill_caches()
            _set_counts(self._counts_at_opening)
            iterator_states.open_on(iterator, self._plain.stream.variant)
        else:
            iterator_states.open_on(iterator, self._plain.stream.variant)
            _set_counts(self._saved.counts)
            iterator_states.restore(iterator, self._saved.state)
        self._skip_seeds_of_others()

    def _without_prints(self, action: Callable[[], T]) -> T:
        """Run an action without what `tf.print` writes to stderr, which the program has seen once."""
        if "PrintV2" not in self._plain.op_types():
            return action()
        results: list[T] = []
        native_stderr.written_by(lambda: results.append(action()))
        return results[0]

    def _catch_up(self, iterator: Handle, pulls: int | None) -> bool:
        """Bring an iterator over TensorFlow's pipeline to where ours is. Gives whether they ended on the same."""
        done = 0 if self._saved is None else self._saved.pulls or 0
        last: collections.deque[Tensors] = collections.deque(maxlen=_ELEMENTS_COMPARED)

        self._open_plain(iterator)
        for _ in itertools.count() if pulls is None else range(pulls - done):
            try:
                last.append(iterator_states.get_next(iterator, self._plain.stream.specs))
            except tf.errors.OutOfRangeError:
                break
            except messages.OP_ERRORS:
                pass  # The program has had this error.
            self._skip_seeds_of_others()
        if not last:
            return self._saved is not None or self._plain.can_rewind()
        given = self._runner.last_elements(pulls)
        return given is None or _end_alike(list(last), given)

    def _refuse_effects(self, policy: int) -> None:
        """Raise what TensorFlow's save would, before a generator or a py_function is run a second time to find out."""
        if not self._plain.effects():
            return
        effects = self._plain.effects(behind_full_caches=False)
        stateful = [op for op in effects if op != "PyFuncStateless"]
        if stateful and policy == Policy.FAIL.value:
            raise tf.errors.FailedPreconditionError(None, None, f"{stateful[0]} is stateful.")
        if "GeneratorDataset" in self._plain.op_types(behind_full_caches=False):
            raise tf.errors.UnimplementedError(None, None, "GeneratorDataset does not support checkpointing.")
        if effects and self._saved is None:
            notices.warn(_EFFECTS_REPEATED.format(effects[0]), DivergenceWarning)

    def _go_plain(self) -> None:
        self.runs = Runs.PLAIN
        self._saved = None
        self._plain.take_over()
        for seeds in self._plain.generators:
            seeds.users.discard(self)
        self._runner.went_plain()

    def _differs(self) -> None:
        if self.runs is not Runs.OURS_AS_PLAIN_DIFFERS:
            self.runs = Runs.OURS_AS_PLAIN_DIFFERS
            notices.warn(_NOT_REPEATABLE, DivergenceWarning)

    def start_over_plain(self, iterator: Handle) -> None:
        """Put an iterator that has not been read on TensorFlow's pipeline."""
        with _unseen(iterator):
            iterator_states.close(iterator, self._plain.stream)
            self._open_plain(iterator)
            self._go_plain()

    def _own_state(self, iterator: Handle, policy: int) -> State:
        fresh = [file for file in self._plain.unfinished_cache_files() if not plain_pipelines.has_parts(file)]
        try:
            return iterator_states.save(iterator)
        except tf.errors.UnimplementedError:
            self._refuse_effects(policy)
            raise
        finally:
            self._cache_files_begun += filter(plain_pipelines.has_parts, fresh)

    def _go_over(self, iterator: Handle, pulls: int | None, is_final: bool) -> bool:
        """Go on with TensorFlow's pipeline, unless it differs and that can be undone. Gives whether it does."""
        # Ours may read ahead, and draw seeds while they are wound back.
        iterator_states.close(iterator, self._plain.stream)
        for file in self._cache_files_begun:
            plain_pipelines.remove_parts(file)
        if not self._without_prints(lambda: self._catch_up(iterator, pulls)):
            self._differs()
            if not is_final:
                return False
        self._go_plain()
        return True

    def _save_and_close(self, iterator: Handle, pulls: int | None, policy: int) -> State:
        try:
            state = iterator_states.save(iterator, policy)
        finally:
            iterator_states.close(iterator, self._plain.stream)
        self._keep(pulls, state)
        return state

    def _keep(self, pulls: int | None, state: State) -> None:
        """Let the next save start from a state of TensorFlow's pipeline, or if that cannot be, from the one before."""
        if pulls != 0 and iterator_states.can_resume(iterator_states.entries_of(state)):
            self._saved = _Saved(pulls, state, self._counts())

    def _save_beside(self, iterator: Handle, own: State | None, pulls: int | None, policy: int) -> State:
        """Save TensorFlow's pipeline at the iterator's position. With its `own` state, ours is closed meanwhile."""
        counts = self._counts()
        if own is not None:
            iterator_states.close(iterator, self._plain.stream)
        twin = iterator_states.new_iterator(self._plain.stream.specs)

        def run() -> tuple[bool, State]:
            return self._catch_up(twin, pulls), self._save_and_close(twin, pulls, policy)

        try:
            is_same, state = self._without_prints(run)
        finally:
            self._put_back(iterator, own, counts)
        if not is_same:
            self._differs()
        return state

    def _put_back(self, iterator: Handle, own: State | None, counts: Counts) -> None:
        if own is not None:
            iterator_states.open_on(iterator, self._ours)
            iterator_states.restore(iterator, own)
        _set_counts(counts)

    def save(self, iterator: Handle, policy: int, is_traced: bool) -> State | None:
        """The state to save. None if the iterator has gone over to TensorFlow's pipeline, and can be saved as it is.

        It has to go over if the save `is_traced`, as Python will not see the saves of that graph.
        """
        own = self._own_state(iterator, policy)
        entries = iterator_states.entries_of(own)
        pulls = iterator_states.pulls_in(entries)
        if pulls != 0:
            self._refuse_effects(policy)
        # Two pipelines cannot write one cache file.
        has_to_go = is_traced or bool(self._plain.unfinished_cache_files())
        has_effects = pulls == 0 and "PyFuncStateless" in self._plain.effects()
        can_undo = iterator_states.can_resume(entries)
        wants_to_go = can_undo and (has_effects or not self._runner.keeps_ours)
        if has_to_go or (wants_to_go and self.runs is Runs.OURS):
            counts = self._counts()
            if self._go_over(iterator, pulls, has_to_go):
                return None
            try:
                return self._save_and_close(iterator, pulls, policy)
            finally:
                self._put_back(iterator, own, counts)
        if self._saved is not None and self._saved.pulls == pulls:
            state = self._saved.state
        else:
            # The guard's pipeline may draw seeds as it reads ahead. Only a state puts back those of other generators.
            may_draw = bool(self._plain.generators) and not self._runner.keeps_ours
            is_reopened = can_undo and (may_draw or not self._plain.can_rewind())
            state = self._save_beside(iterator, own if is_reopened else None, pulls, policy)
        # A dataset of ours in a buffer calls Python functions of this process.
        if not self._runner.keeps_ours or self._plain.has_datasets_as_elements():
            return state
        return iterator_states.with_ours(state, entries)

    def _restore_ours(self, iterator: Handle, state: State) -> bool:
        """Go on with our pipeline, if the state has ours too. Gives whether it does."""
        ours = iterator_states.ours_in(state)
        if not ours or self._plain.unfinished_cache_files():
            return False
        twin = iterator_states.new_iterator(self._plain.stream.specs)
        counts = self._counts()
        try:
            iterator_states.open_on(twin, self._plain.stream.variant)
            # The program's iterator has drawn its seeds already, and an ended stage's are not in the state.
            _set_counts(counts)
            iterator_states.restore(twin, state)
            iterator_states.close(twin, self._plain.stream)
            saved = _Saved(iterator_states.pulls_in(ours), iterator_states.without_ours(state), self._counts())
            _set_counts(dict.fromkeys(counts, _NOT_RESTORED))
            iterator_states.restore(iterator, iterator_states.state_of(ours))
        except tf.errors.OpError:
            # Another release of eagerdbg has other stages. If the state is at fault, TensorFlow is about to say so.
            _set_counts(counts)
            return False
        # A shuffle that has ended can be missing from our state, and be in TensorFlow's.
        _set_counts({seeds: count for seeds, count in saved.counts.items() if seeds.count() % 2})
        self._saved = saved
        self._drawn_by_others.clear()
        return True

    def restore(self, iterator: Handle, state: State) -> bool:
        """Gives False if the iterator is now on TensorFlow's pipeline, and is still to be restored."""
        if self._runner.keeps_ours and self._restore_ours(iterator, state):
            return True
        iterator_states.close(iterator, self._plain.stream)
        counts = self._counts()
        self._plain.fill_caches()
        iterator_states.open_on(iterator, self._plain.stream.variant)
        _set_counts(counts)
        self._go_plain()
        return False


def progress_of(iterator: Handle) -> Progress | None:
    """That of an iterator that runs a pipeline of ours."""
    progress = getattr(iterator, "_eagerdbg_progress", None)
    return None if progress is None or progress.runs is Runs.PLAIN else progress


def set_progress(iterator: Handle, progress: Progress) -> None:
    iterator._eagerdbg_progress = progress


def _serialize(original: Any, iterator: Handle, external_state_policy: int | None = None, **kwargs: Any) -> State:
    if (progress := progress_of(iterator)) is not None:
        is_traced = not tf.executing_eagerly()
        with _unseen(iterator):
            state = progress.save(iterator, external_state_policy or Policy.WARN.value, is_traced)
        if state is not None:
            return state
    return original(iterator, external_state_policy, **kwargs)


def _deserialize(original: Any, iterator: Handle, state: State, **kwargs: Any) -> Any:
    if (progress := progress_of(iterator)) is not None:
        is_traced = not tf.executing_eagerly()
        with _unseen(iterator):
            if is_traced:
                # The iterator is read on until the graph runs.
                progress.save(iterator, Policy.IGNORE.value, is_traced)
            elif progress.restore(iterator, state):
                return None
    return original(iterator, state, **kwargs)


def _install(patches: Patches) -> None:
    patches.wrap(gen_dataset_ops, "serialize_iterator", _serialize)
    patches.wrap(gen_dataset_ops, "deserialize_iterator", _deserialize)


_hooks = SharedPatches(_install)


def _with_hooks(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _hooks:
            return getattr(iterator_ops.OwnedIterator, name)(self, *args, **kwargs)

    return tf.autograph.experimental.do_not_convert(method)


class PortableIterator(iterator_ops.OwnedIterator):
    """It brings the hooks along, since it can outlive the guard or debug mode."""

    _serialize_to_tensors = _with_hooks("_serialize_to_tensors")
    _restore_from_tensors = _with_hooks("_restore_from_tensors")
    _save = _with_hooks("_save")
    _restore = _with_hooks("_restore")

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        if self not in object_map:
            object_map[self] = iter(self._dataset)
        super()._copy_trackable_to_cpu(object_map)
