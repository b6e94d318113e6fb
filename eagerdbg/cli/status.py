"""`eagerdbg status`: what a guarded run is doing now, or how it ended."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from eagerdbg.errors import TraceError
from eagerdbg.trace import dump_dirs, folders, history, status
from eagerdbg.trace.status import State, Status
from eagerdbg.views import diagnosis_view, summary
from eagerdbg.views.output import BAD, GOOD, ExitCode, Line, Output, Styled, labelled

HELP = "say what a guarded run is doing now, or how it ended"


def add_arguments(parser: ArgumentParser) -> None:
    text = "a run's folder or URL, or a folder of runs for its newest (default: %(default)s)"
    parser.add_argument("folder", metavar="RUN", nargs="?", default=folders.DEFAULT_DUMP_DIR, help=text)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _lines(now: Status, is_well: bool) -> Iterator[Line]:
    word = Styled(now.state, GOOD if is_well else BAD)
    yield [word, f": {'after' if now.state is State.ENDED else 'at'} step {now.step - (now.state is State.ENDED):,}"]
    if now.error:
        yield from labelled("error", [now.error])
    if now.waiting_for is not None:
        yield from labelled("waits" if now.state is State.STALLED else "waited", [now.waiting_for.text])
    if now.last_step_at is not None:
        facts = [f"ended {summary.duration(time.time() - now.last_step_at)} ago"]
        facts += [] if now.seconds_per_step is None else [f"took {summary.duration(now.seconds_per_step)}"]
        facts += [] if now.loss is None else [f"had a loss of {summary.number(now.loss)}"]
        yield from labelled("step", [f"the last one {', '.join(facts)}"])
    if now.skipped:
        yield from labelled("skipped", [summary.count_of(now.skipped, "step")])
    yield from labelled("process", [f"{now.pid} on {now.host}"])
    yield from diagnosis_view.problem_lines(now.problems)


def run(args: Namespace) -> Output:
    found = dump_dirs.local_run(args.folder, without=folders.REPLAY, only=[status.FILE])
    folder = found if (found / status.FILE).exists() else history.folder_of(found)
    if folder is None:
        raise TraceError(f"{summary.run_place(found)} has no status: only a run under --guard has one")
    now = status.read(folder)
    is_well = now.state in (State.TRAINING, State.ENDED)
    code = ExitCode.of(not is_well or bool(now.problems), is_complete=True)
    return Output(lambda: _lines(now, is_well), lambda: now, status=code)
