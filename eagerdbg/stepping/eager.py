"""Steps through eager code, which runs on a thread of its own so that pausing can return to the caller."""

import collections
import contextlib
import contextvars
import difflib
import functools
import inspect
import math
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._python import frames, notebook, notices
from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import op_hook, pause, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.debugger import matchers
from eagerdbg.debugger.breakpoints import Breakpoint
from eagerdbg.errors import UnknownNameError, UsageError
from eagerdbg.op_callbacks import live_op, thread_state
from eagerdbg.op_callbacks.functions import rehearsal
from eagerdbg.op_callbacks.live_listener import LiveListener
from eagerdbg.stepping.outcomes import FINISHED, PAUSED, Name, Outcome, one_value
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.sites import BACKWARD_SCOPE

__tracebackhide__ = True

#: `get_value` reaches back this far.
MAX_KEPT_BYTES, MAX_KEPT_OPS = 1 << 30, 100_000
_SECONDS_TO_UNWIND = 5
THREAD_NAME = "eagerdbg-step"

#: For each function, by the identity of the object that it is bound to: the ops of its last complete run.
_earlier_runs: weakref.WeakKeyDictionary[Any, dict[int, list[str]]] = weakref.WeakKeyDictionary()


class _Abandoned(BaseException):
    """Unwinds a program that will not be resumed."""


def _earlier(function: Any) -> tuple[dict[int, list[str]], int]:
    owner, key = (function.__self__, id(function.__func__)) if inspect.ismethod(function) else (function, 0)
    with contextlib.suppress(TypeError):  # Not everything can be referred to weakly.
        return _earlier_runs.setdefault(owner, {}), key
    return {}, key


def _follow_this_cell() -> Callable[[], object]:
    """A kernel would go on sending a thread's output to the cell that started it."""
    shell = notebook.shell()
    return (lambda: None) if shell is None else functools.partial(shell.set_parent, shell.get_parent())


def _bytes_of(outputs: Sequence[TfTensor]) -> int:
    return sum(math.prod(tensors.shape_of(tensor) or ()) * tensor.dtype.size for tensor in outputs)


class EagerSession(LiveListener):
    follows_recording = False
    #: Once it cannot go on, the reason.
    ended: str | None = None

    def __init__(self, functions: Sequence[Callable[..., Any]], args: Sequence[Any], breakpoints: Any) -> None:
        super().__init__()
        self._functions = functions
        self._args = args
        given = tf.nest.flatten([] if breakpoints is None else breakpoints)
        self._test = matchers.Matcher([each.matches if isinstance(each, Breakpoint) else each for each in given])
        self._expected = [runs.get(key) for runs, key in map(_earlier, functions)]
        self._names: list[str] = []
        self._outputs: collections.OrderedDict[str, list[TfTensor]] = collections.OrderedDict()
        self._kept_bytes = 0
        #: As the program sees them where it has paused.
        self._variables = rehearsal.Variables()
        self._one_op = self._abandoned = False
        self._one_pause = threading.Lock()
        self._outcomes: queue.SimpleQueue[Outcome | BaseException] = queue.SimpleQueue()
        #: Gets, for each time that the program is to go on, a function that sends its output to the caller's cell.
        self._resume: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        context = contextvars.copy_context()
        self._thread = threading.Thread(target=context.run, args=(self._run,), name=THREAD_NAME, daemon=True)

    def _run(self) -> None:
        try:
            self._resume.get()()
            results = []
            for function in self._functions:
                start = len(self._names)
                results.append(function(*self._args))
                runs, key = _earlier(function)
                runs[key] = self._names[start:]
        except BaseException as error:
            self._outcomes.put(error)
        else:
            self._outcomes.put((FINISHED, results))

    def wants(self, step: int) -> bool:
        return threading.current_thread() is self._thread or op_hook.is_replica_thread()

    def _keep(self, name: str, outputs: list[TfTensor]) -> None:
        self._kept_bytes += _bytes_of(outputs) - _bytes_of(self._outputs.pop(name, ()))
        self._outputs[name] = outputs
        while len(self._outputs) > 1 and (self._kept_bytes > MAX_KEPT_BYTES or len(self._outputs) > MAX_KEPT_OPS):
            self._kept_bytes -= _bytes_of(self._outputs.popitem(last=False)[1])

    def deliver(self, op: Op) -> None:
        if op.error is not None:
            return
        with self._one_pause, thread_state.aside():
            if not self._abandoned:
                outputs = live_op.eager_tensors(op)[1]
                self._names.append(op.name)
                self._keep(op.name, outputs)
                if self._test(op) or self._one_op:
                    self._variables = rehearsal.shown_variables()
                    self._outcomes.put((PAUSED, one_value(list(map(_array, outputs))) if self._one_op else None))
                    self._resume.get()()
                    self._variables = rehearsal.Variables()
            if self._abandoned:
                raise _Abandoned

    def advance(self, one_op: bool) -> Outcome:
        self._one_op = one_op
        # The hooks are in place only while the program runs, so a paused session costs the caller's code nothing.
        with Patches() as patches:
            self.attach(patches)
            try:
                self._resume.put(_follow_this_cell())
                if self._thread.ident is None:
                    self._thread.start()
                outcome = self._outcomes.get()
            except BaseException:
                self.ended = "it was interrupted"
                self._unwind()
                raise
        if isinstance(outcome, BaseException):
            self._thread.join()
            self.ended = f"it raised {type(outcome).__name__}"
            raise outcome.with_traceback(frames.without_our_frames(outcome.__traceback__))
        if outcome[0] == FINISHED:
            self._thread.join()
            self.ended = "it is done"
            self._test.say_if_unmatched()
        return outcome

    def value(self, of: Any) -> Any:
        if isinstance(of, Tensor):
            return of.value()
        if not isinstance(of, str):
            is_tensor = isinstance(of, tf.Variable) or hasattr(type(of), "__tf_tensor__")
            if not is_tensor or tensors.is_symbolic(of):
                raise UsageError(f"get_value takes an op's name, a variable or an eager tensor, not {of!r}")
            with pause.paused(), rehearsal.read_hooks, rehearsal.showing(self._variables):
                return _array(tf.convert_to_tensor(of))
        name, colon, slot = of.rpartition(":") if of.rpartition(":")[2].isdecimal() else (of, "", "")
        found = [name] if name in self._outputs else [output for output in self._outputs if output.endswith(f"/{name}")]
        found = [each for each in found if not each.startswith(BACKWARD_SCOPE)] or found
        if len(found) != 1:
            if name in self._names and not found:
                raise UnknownNameError(f"{name} ran too long ago: only the last {MAX_KEPT_BYTES >> 20} MiB are kept")
            near = found or difflib.get_close_matches(name, list(self._outputs)[-2000:], cutoff=0.5)
            hint = f"; did you mean {', '.join(near[:5])}?" if near else ""
            raise UnknownNameError(f"{'several ops' if found else 'no op that has run so far'} named {name}{hint}")
        outputs = self._outputs[found[0]]
        if colon and int(slot) >= len(outputs):
            raise UnknownNameError(f"{found[0]} has {len(outputs)} outputs, so none in slot {slot}")
        return _array(outputs[int(slot)]) if colon else one_value(list(map(_array, outputs)))

    def queue(self) -> list[Name]:
        if self.ended:
            return []
        if None in self._expected:
            raise UsageError(
                "the queue of eager code is known only from an earlier run of it, and there has been none; "
                "run it to the end once, with c()"
            )
        expected = [name for names in self._expected for name in names or ()]
        if expected[: len(self._names)] != self._names:
            raise UsageError("the queue is not known, as this run has left the path that the earlier run took")
        return list(map(Name, expected[len(self._names) :]))

    def _unwind(self) -> None:
        self._abandoned = True
        if self._thread.is_alive():
            # A program that swallows the exception gets another from its next op.
            with Patches() as patches:
                self.attach(patches)
                self._resume.put(_follow_this_cell())
                self._thread.join(_SECONDS_TO_UNWIND)
            if self._thread.is_alive():
                notices.notice("the program that was being stepped has not come to an op, and runs on by itself")

    def close(self) -> None:
        if not self._abandoned:
            self._unwind()
        self._outputs.clear()
        self.release_origins()


def _array(tensor: TfTensor) -> Any:
    """As a session gives values: a scalar is a NumPy number."""
    array = tensors.as_array(tensor)
    return None if array is None else array[()]
