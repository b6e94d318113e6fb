"""Explains a fault that a function has only when it is compiled, or only when it is not."""

import dataclasses

from eagerdbg._tf import error_text
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.analysis.values import number
from eagerdbg.analysis.why.causes.cause import Fix
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.trace import query
from eagerdbg.trace.events import Mismatch, MismatchKind
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

_REWRITTEN = (
    "TensorFlow reorders and fuses the arithmetic of a compiled function, so a small number that was added to stay "
    "away from 0 can be rounded away: (1 - p) + 1e-10 becomes (1 + 1e-10) - p"
)
_REORDERED = (
    "Compiling reorders and simplifies arithmetic, and keeps some values more precisely: (x + 1e8) - 1e8 becomes x"
)


@dataclasses.dataclass(frozen=True)
class Located:
    event: Mismatch
    #: The op in question as it ran by itself, and the call that has the compiled results.
    op: Op | None
    call: Op | None


def in_trace(trace: Trace) -> list[Located]:
    found = []
    for process in query.processes(trace):
        for event in process.events(Mismatch):
            indices = [None if serial is None else process.index_of_serial(serial) for serial in (event.op, event.call)]
            found.append(Located(event, *(None if index is None else trace.ops[index] for index in indices)))
    return found


def finding_for(mismatch: Located) -> Finding:
    event = mismatch.event
    op = mismatch.op
    file, line = (op.file, op.line) if op else (event.file, event.line)
    summary = f"in step {event.step}, {event.describe(op.name if op else None)}"
    if event.how is MismatchKind.OTHER_DRAWS:
        remedy = "record from the function's first call on, or use stateless random ops"
        unseen = "not observed: the numbers that it drew"
        return Finding("unknown", summary, None, file, line, cause=unseen, fix=remedy, _mismatch=event)
    cause = fix = None
    if event.how is MismatchKind.RAISES and op and op.error:
        cause = error_text.without_node(op.error.message)
    elif event.how is MismatchKind.COMPILED_NOT_FINITE and op and op.type in ("Log", "RealDiv", "Rsqrt", "Reciprocal"):
        cause = _REWRITTEN
        fix = Fix.BOUND_NOT_ADD.value
    elif event.how is MismatchKind.OTHER_NUMBERS:
        cause = _REORDERED
        if event.values:
            alone, compiled = map(number, event.values)
            cause = f"it gave the program {compiled} where its ops, one by one, give {alone}. {cause}"
        fix = "write that formula so that no rounding decides its result, or compute it in float64"
    origin = op or mismatch.call
    return Finding(
        "found", summary, origin, file, line, (origin,) if origin else (), cause=cause, fix=fix, _mismatch=event
    )


def notes(trace: Trace, told: Mismatch | None) -> list[Note]:
    """One for each function and way of differing, but for the one that a finding has told."""
    done = {(told.function, told.how)} if told else set()
    found = []
    for mismatch in in_trace(trace):
        event = mismatch.event
        if (event.function, event.how) not in done:
            done.add((event.function, event.how))
            message = event.describe(mismatch.op.name if mismatch.op else None)
            found.append(Note(NoteKind.COMPILED, event.function, message, event.file, event.line))
    return found
