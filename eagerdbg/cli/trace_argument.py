"""The TRACE argument that most commands take."""

from argparse import ArgumentParser

from eagerdbg._python import notices
from eagerdbg.trace import folders, loader
from eagerdbg.trace.trace import Trace
from eagerdbg.views import terminal

_DAMAGE_SHOWN = 5


def add_trace_argument(parser: ArgumentParser) -> None:
    text = f"a run's folder or URL, or a folder of runs for its newest (default: {folders.DEFAULT_DUMP_DIR})"
    parser.add_argument("trace", metavar="TRACE", nargs="?", default=folders.DEFAULT_DUMP_DIR, help=text)


def open_trace(path: str) -> Trace:
    with terminal.progress("indexing the trace") as progress:
        trace = loader.open_trace(path, progress)
    damage = trace.damage
    for text in damage[:_DAMAGE_SHOWN]:
        notices.notice(text)
    if len(damage) > _DAMAGE_SHOWN:
        notices.notice(f"{len(damage) - _DAMAGE_SHOWN} more records are damaged")
    return trace
