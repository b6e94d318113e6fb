"""Names a node of a step in a way that lasts, as the runtime's names of functions do not."""

from collections.abc import Iterator

from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.graphs.schedule import Path

Calls = tuple[tuple[str, int], ...]


def lasting_names(part: CalledFunction, calls: Calls = ()) -> Iterator[tuple[Path, tuple[Calls, str]]]:
    for planned in part.schedule.nodes:
        yield (*part.path, planned.node.name), (calls, planned.node.definition.name)
    for child in part.children:
        assert child.caller is not None
        call = child.caller.node.definition.name, child.caller.called.index(child.schedule)
        yield from lasting_names(child, (*calls, call))
