"""Notes each tracing of the user's tf.functions. Their calls are not counted, so the steps stand in for those."""

import collections
from collections.abc import Iterator
from types import CodeType

from eagerdbg._tf.ops import functions
from eagerdbg.analysis.checks import functions as checks
from eagerdbg.op_callbacks.recording import function_calls
from eagerdbg.trace.events import FunctionTraced
from eagerdbg.trace.problem import Problem

_NOTED = 50
#: A few shapes or flags are traced early in a healthy run, and then used for long.
_FEWEST = 10


class Retraces:
    def __init__(self) -> None:
        self._traces = collections.defaultdict[CodeType, list[FunctionTraced]](list)
        self._first_step: dict[CodeType, int] = {}

    def traced(self, steps: int) -> None:
        """After the outermost tracing on this thread."""
        call = functions.call_being_traced()
        body = call and function_calls.users_body(call[0])
        if call is None or body is None:
            return
        own = self._traces[body[0].__code__]
        count = own[-1].traces + 1 if own else 1
        calls = max(steps - self._first_step.setdefault(body[0].__code__, steps) + 1, count)
        is_new = call[0].experimental_get_tracing_count() == 0
        own[_NOTED - 1 :] = [function_calls.traced(body, calls, count, is_new, *call[1:])]

    def problems(self) -> Iterator[Problem]:
        for own in map(list, list(self._traces.values())):
            if len(own) >= _FEWEST:
                yield from checks.retraced(own)
