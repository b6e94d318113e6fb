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
import re
import threading
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, TypeVar

import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._python.spare_threads import SpareThreads
from eagerdbg._tf import messages
from eagerdbg._tf.data import callbacks, datasets
from eagerdbg._tf.data.streams import GraphFunction, Specs
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.stages.stage import Stage

__tracebackhide__ = True

T = TypeVar("T")
_MAX_UNCLAIMED = 16

_unclaimed: collections.OrderedDict[int, BaseException] = collections.OrderedDict()
_failure_ids = itertools.count()
_lock = threading.Lock()
#: TensorFlow keeps some memory for each thread that has ever run an op, so there cannot be a new one for each element.
helpers = SpareThreads("eagerdbg-pull")
#: Entered around each callback. Set by the toggle, so that datasets outlive the mode that they were built in.
keep_hooks: Callable[[], AbstractContextManager[Any] | None] = lambda: None  # noqa: E731


def is_fatal(error: BaseException) -> bool:
    """Whether this is the user ending the program rather than an element failing."""
    return isinstance(error, bdb.BdbQuit) or not isinstance(error, Exception) or type(error).__name__ == "Exit"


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


class Pull:
    """One call into a pipeline, such as one `next`."""

    def __init__(self, stages: Container[Stage] = ()) -> None:
        self.stages = stages
        self.fatal: BaseException | None = None
        #: The failures so far that no `ignore_errors` has dropped, by id.
        self.failures: collections.deque[int] = collections.deque(maxlen=_MAX_UNCLAIMED)
        #: What stages want to remember until the call ends.
        self.notes: dict[object, Any] = {}
        #: The position and the tag of the element that left the pipeline last.
        self.left: tuple[int, bytes] | None = None
        self._jobs: queue.SimpleQueue[_Job | None] | None = None
        self._accepted: _Job | None = None

    def run(self, action: Callable[[], T], hand_off: bool) -> T:
        outer, _thread.pull = _thread.pull, self
        try:
            result = self._serve(action) if hand_off else action()
        except tf.errors.OpError as error:
            failure = self.fatal or claim(error)
            if failure is None:
                raise
        else:
            failure = self.fatal
            if failure is None:
                return result
        finally:
            _thread.pull = outer
            for number in self.failures:
                _unclaimed.pop(number, None)
        reraise(failure)

    def _accept(self, job: _Job) -> bool:
        """Called with the lock held. A thread that is busy with one job takes no other, which might be part of it."""
        if self._accepted is not None or self._jobs is None:
            return False
        self._accepted = job
        self._jobs.put(job)
        return True

    def _serve(self, action: Callable[[], T]) -> T:
        pulling = _Job(action)
        jobs = self._jobs = queue.SimpleQueue()

        def pull() -> None:
            _thread.pull, _thread.helper = self, True
            with pause.paused():
                pulling.answers.put(pulling.outcome())
            _thread.pull = None
            jobs.put(None)

        done = None
        _serving.append(self)
        try:
            done = helpers.start(pull)
            while (job := jobs.get()) is not None:
                answer = job.outcome()
                self._accepted = None
                job.answers.put(answer)
        except BaseException as interrupt:
            self.fatal = interrupt
            raise
        finally:
            with _lock:
                _serving.remove(self)
                self._jobs = None
            if self._accepted is not None:
                self._accepted.answers.put((None, callbacks.Failed("the pipeline's consumer has left")))
            if done is not None:
                # After Ctrl-C every callback fails at once, so this is short unless a kernel is stuck.
                done.wait(timeout=None if self.fatal is None else 2)
        result, error = pulling.answers.get()
        if error is not None:
            raise error
        return result


class _Thread(threading.local):
    pull: Pull | None = None
    helper = False


_thread = _Thread()
#: The pulls whose threads are waiting for calls.
_serving: list[Pull] = []
#: Stands in where no Python code of ours is pulling, as under a compiled loop.
COMPILED = Pull()


def current() -> Pull:
    return _thread.pull or COMPILED


def claim(error: Any) -> BaseException | None:
    """The exception that a TensorFlow error stands for."""
    if (number := messages.number_marked(error)) is not None:
        return _unclaimed.pop(number, None)
    # Ctrl-C can land in TensorFlow's own first line of a py_function.
    return KeyboardInterrupt() if re.search(r"\bKeyboardInterrupt: ?\n", error.message) else None


def take_failures(pull: Pull) -> list[BaseException]:
    numbers = list(pull.failures)
    pull.failures.clear()
    return [error for number in numbers if (error := _unclaimed.pop(number, None)) is not None]


def reraise(error: BaseException) -> NoReturn:
    # These two would pass for the end of the data.
    if isinstance(error, StopIteration | tf.errors.OutOfRangeError):
        message = f"a tf.data function raised {type(error).__name__}: {error}"
        failure = tf.errors.InvalidArgumentError(None, None, message)
        vars(failure).update({key: value for key, value in vars(error).items() if key.startswith(("__n", "_eag"))})
        raise failure from error
    raise error


class End(Exception):
    """Raised by a callback to end its stream."""


def _fail(pull: Pull, error: BaseException) -> NoReturn:
    number = next(_failure_ids)
    error.__traceback__ = frames.ending_in_caller(frames.without_our_frames(error.__traceback__))
    _unclaimed[number] = error
    if len(_unclaimed) > _MAX_UNCLAIMED:
        _unclaimed.popitem(last=False)
    pull.failures.append(number)
    if is_fatal(error) and pull is not COMPILED:
        pull.fatal = error
    text = " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
    raise callbacks.Failed(messages.marked(" ".join(text.split()), number))


def _run(body: callbacks.Callback, tensors: list[Any], may_end: bool) -> list[Any]:
    pull = current()
    paused, pause.state.paused = pause.state.paused, True
    try:
        if pull.fatal is not None:
            raise End if may_end else callbacks.Failed("the program is ending")
        hooks = keep_hooks()
        if hooks is None and not datasets.is_plain():
            return callbacks.on_host(functools.partial(body, tensors))
        with hooks or contextlib.nullcontext(), datasets.plain(False):
            return callbacks.on_host(functools.partial(body, tensors))
    except End:
        raise StopIteration from None
    except callbacks.Failed:
        raise
    except BaseException as error:
        _fail(pull, error)
    finally:
        pause.state.paused = paused


def _dispatch(stage: Stage, body: callbacks.Callback, may_end: bool, tensors: list[Any]) -> list[Any]:
    own = _thread.pull
    if not _serving or (own is not None and not _thread.helper):
        return _run(body, tensors, may_end)
    job = _Job(functools.partial(_run, body, tensors, may_end))
    with _lock:
        # A pool thread does not say whom it works for. Inner stages are in no pull's list.
        candidates = [own] if own else sorted(_serving, key=lambda pull: stage in pull.stages)[::-1]
        accepted = any(pull._accept(job) for pull in candidates)
    if not accepted:
        return job.action()
    result, error = job.answers.get()
    if error is not None:
        raise error
    return result


def callback(stage: Stage, body: callbacks.Callback, may_end: bool = False) -> callbacks.Callback:
    """`body`, run on the iterating thread, with its exceptions delivered there."""
    return functools.partial(_dispatch, stage, body, may_end)


def python(
    stage: Stage, body: callbacks.Callback, outputs: Specs, extras: Sequence[Any] = (), may_end: bool = False
) -> GraphFunction:
    return callbacks.graph_function(callback(stage, body, may_end), outputs, extras)
