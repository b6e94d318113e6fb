"""Carries calls and exceptions between a pipeline's kernels and the thread that iterates it.

A `map` kernel can be told to call its function on the thread that pulls. The others call theirs on a pool
thread. For those pipelines a helper thread does the pulling, and each call is handed back to the iterating thread.
"""

import bdb
import collections
import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NoReturn, TypeVar

import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._python.spare_threads import SpareThreads
from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, callbacks, datasets, error_types, rewrites
from eagerdbg._tf.data.streams import GraphFunction, Specs
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import seeded_draws
from eagerdbg.data_mode.eager.mode import mode
from eagerdbg.data_mode.stages.stage import Stage

__tracebackhide__ = True

T = TypeVar("T")
#: More than the elements of a batch, all of which may fail before the first error is raised.
_MAX_UNCLAIMED = 8192


def is_fatal(error: BaseException) -> bool:
    """Whether this is the user ending the program rather than an element failing."""
    return isinstance(error, bdb.BdbQuit) or not isinstance(error, Exception) or type(error).__name__ == "Exit"


class _Failures:
    """Holds each exception while a TensorFlow error that bears its number travels through the kernels."""

    def __init__(self) -> None:
        self._unclaimed: collections.OrderedDict[int, BaseException] = collections.OrderedDict()
        self._numbers = itertools.count()

    def set_aside(self, error: BaseException) -> int:
        number = next(self._numbers)
        self._unclaimed[number] = error
        if len(self._unclaimed) > _MAX_UNCLAIMED:
            self._unclaimed.popitem(last=False)
        return number

    def take(self, numbers: Iterable[int]) -> list[BaseException]:
        return [error for number in numbers if (error := self._unclaimed.pop(number, None)) is not None]

    def first(self, numbers: Iterable[int]) -> int | None:
        return next((number for number in numbers if number in self._unclaimed), None)

    def claim(self, error: tf.errors.OpError) -> BaseException | None:
        """The exception that a TensorFlow error stands for."""
        if (number := messages.number_marked(error)) is not None:
            return self._unclaimed.pop(number, None)
        return KeyboardInterrupt() if messages.is_interrupt(error) else None


class _HandOffs:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        #: The pulls whose threads are waiting for calls.
        self.waiting: list[Pull] = []
        #: TensorFlow keeps some memory for each thread that has ever run an op, so there cannot be one per element.
        self.helpers = SpareThreads("eagerdbg-pull")


class _Job:
    """A call from a kernel's thread, which waits for the answer."""

    def __init__(self, action: Callable[[], Any]) -> None:
        self.action = action
        self.answers: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def outcome(self) -> tuple[Any, BaseException | None]:
        try:
            return self.action(), None
        except BaseException as error:
            return None, error

    def result(self) -> Any:
        result, error = self.answers.get()
        if error is not None:
            raise error
        return result


class Pull:
    """One call into a pipeline, such as one `next`."""

    def __init__(self, stages: Container[Stage] = (), rewritten: rewrites.Rewrites = rewrites.DEFAULT) -> None:
        self.stages = stages
        #: What TensorFlow's optimizer would do to the pipeline, its inner datasets included.
        self.rewrites = rewritten
        #: Whether an `ignore_errors` has taken part.
        self.drops_failures = False
        #: The stages of the main pipeline in which something has failed.
        self.failing: set[Stage] = set()
        #: Once it has ended, the exception that it raised, and the later ones that this kept from being raised.
        self.raised: BaseException | None = None
        self.hidden: list[BaseException] = []
        self.fatal: BaseException | None = None
        #: The failures so far that no `ignore_errors` has dropped, by number.
        self.failed: collections.deque[int] = collections.deque(maxlen=_MAX_UNCLAIMED)
        #: What stages want to remember until the call ends.
        self.notes: dict[object, Any] = {}
        #: The position and the tag of the element that left the pipeline last.
        self.left: tuple[int, bytes] | None = None
        self.left_from: Stage | None = None
        self._jobs: queue.SimpleQueue[_Job | None] | None = None
        self._accepted: _Job | None = None

    def run(self, action: Callable[[], T], hand_off: bool) -> T:
        outer, _thread.pull = _thread.pull, self
        try:
            result = self._hand_off(action) if hand_off else action()
        except tf.errors.OpError as error:
            failure = self.fatal or failures.claim(error)
            if failure is None:
                raise
        else:
            failure = self.fatal
            if failure is None:
                return result
        finally:
            _thread.pull = outer
            if self.failed:
                self.hidden = failures.take(self.failed)
        self.raised = failure if self.hidden else None
        reraise(failure)

    def _accept(self, job: _Job) -> bool:
        """Called with the lock held. A thread that is busy with one job takes no other, which might be part of it."""
        if self._accepted is not None or self._jobs is None:
            return False
        self._accepted = job
        self._jobs.put(job)
        return True

    def _hand_off(self, action: Callable[[], T]) -> T:
        whole = _Job(action)
        jobs = self._jobs = queue.SimpleQueue()

        def pull() -> None:
            _thread.pull, _thread.helper = self, True
            with pause.paused():
                whole.answers.put(whole.outcome())
            _thread.pull = None
            jobs.put(None)

        done = job = None
        try:
            with hand_offs.lock:
                hand_offs.waiting.append(self)
            done = hand_offs.helpers.start(pull)
            while (job := jobs.get()) is not None:
                answer = _, error = job.outcome()
                if error is not None and is_fatal(error):
                    # A Ctrl-C that landed around the callback, where `ignore_errors` would take it for a failure.
                    raise error
                self._accepted = None
                job.answers.put(answer)
        except BaseException as interrupt:
            self.fatal = interrupt
            raise
        finally:
            with hand_offs.lock:
                hand_offs.waiting[:] = [each for each in hand_offs.waiting if each is not self]
                self._jobs = None
            # Only the first answer to a job is read.
            for unanswered in filter(None, (job, self._accepted)):
                unanswered.answers.put((None, callbacks.Failed("the pipeline's consumer has left")))
            if done is not None:
                # After Ctrl-C every callback fails at once, so this is short unless a kernel is stuck.
                done.wait(timeout=None if self.fatal is None else 2)
        return whole.result()


class _Thread(threading.local):
    pull: Pull | None = None
    helper = False


_thread = _Thread()
failures = _Failures()
hand_offs = _HandOffs()
#: The current pull where no Python code of ours is pulling, as under a compiled loop.
COMPILED = Pull()


def current() -> Pull:
    return _thread.pull or COMPILED


def reraise(error: BaseException) -> NoReturn:
    # These two would pass for the end of the data.
    if isinstance(error, StopIteration | tf.errors.OutOfRangeError):
        message = f"a tf.data function raised {type(error).__name__}: {error}"
        failure = tf.errors.InvalidArgumentError(None, None, message)
        vars(failure).update({key: value for key, value in vars(error).items() if key.startswith(("__n", "_eag"))})
        raise failure from error
    if is_fatal(error):
        raise error
    if mode.strict:
        raise error_types.only_tensorflows(error)
    raise error_types.as_expected(error)


class End(Exception):
    """Raised by a callback to end its stream."""


def _fail(pull: Pull, stage: Stage, error: BaseException) -> NoReturn:
    error.with_traceback(frames.ending_in_caller(frames.without_our_frames(error.__traceback__)))
    number = failures.set_aside(error)
    pull.failed.append(number)
    if pull is not COMPILED:
        pull.failing.add(stage.outermost)
    if is_fatal(error) and pull is not COMPILED:
        pull.fatal = error
    text = " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
    raise callbacks.Failed(messages.marked(" ".join(text.split()), number))


def _run(stage: Stage, body: callbacks.Callback, tensors: Tensors, may_end: bool) -> Tensors:
    pull = current()
    before = pause.state.paused, pause.state.aside
    try:
        pause.state.paused = True
        # A zip or a fused batch goes on pulling after a failure. The trace has to end on the one that is raised.
        if pull.failed and not pull.drops_failures and pull is not COMPILED:
            pause.state.aside = True
        if pull.fatal is not None:
            raise End if may_end else callbacks.Failed("the program is ending")
        hooks = mode.missing_hooks()
        if hooks is None and not datasets.is_plain():
            return callbacks.on_host(functools.partial(body, tensors))
        with hooks or contextlib.nullcontext(), datasets.plain(False):
            return callbacks.on_host(functools.partial(body, tensors))
    except End:
        raise StopIteration from None
    except callbacks.Failed:
        raise
    except BaseException as error:
        _fail(pull, stage, error)
    finally:
        pause.state.paused, pause.state.aside = before


def _dispatch(stage: Stage, body: callbacks.Callback, may_end: bool, tensors: Tensors) -> Tensors:
    own = _thread.pull
    if not hand_offs.waiting or (own is not None and not _thread.helper):
        return _run(stage, body, tensors, may_end)
    job = _Job(functools.partial(_run, stage, body, tensors, may_end))
    with hand_offs.lock:
        # A pool thread does not say whom it works for. Inner stages are in no pull's list.
        candidates = [own] if own else sorted(hand_offs.waiting, key=lambda pull: stage in pull.stages)[::-1]
        accepted = any(pull._accept(job) for pull in candidates)
    return job.result() if accepted else job.action()


def callback(stage: Stage, body: callbacks.Callback, may_end: bool = False) -> callbacks.Callback:
    """`body`, run on the iterating thread, with its exceptions delivered there."""
    return functools.partial(_dispatch, stage, body, may_end)


def after_iterator_number(body: callbacks.Callback) -> callbacks.Callback:
    """`body`, for tensors that follow the number of the iterator that calls it."""

    def call(tensors: Tensors) -> Tensors:
        return seeded_draws.for_iterator(int(callbacks.scalar(tensors[0])), body, tensors[1:])

    return call


def python(
    stage: Stage,
    body: callbacks.Callback,
    outputs: Specs,
    extras: Sequence[TfTensor] = (),
    may_end: bool = False,
    seeded: bool = False,
) -> GraphFunction:
    """`seeded` says that `body` calls a function with seeded random ops, which start afresh in each iterator."""
    if seeded:
        body = after_iterator_number(body)
    return callbacks.graph_function(callback(stage, body, may_end), outputs, extras, with_iterator=seeded)
