"""The process in which `follow` runs the script, until its pipelines are there."""

import bdb
import contextlib
import dataclasses
import json
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from eagerdbg._python import frames, imports, notices, sandbox
from eagerdbg._python.patches import Patches
from eagerdbg.cli import program
from eagerdbg.errors import EagerdbgError
from eagerdbg.trace.journey import Journey
from eagerdbg.trace.wanted import Wanted
from eagerdbg.views import journey_view, strict_json, summary
from eagerdbg.views.output import ExitCode, pieces

if TYPE_CHECKING:
    from eagerdbg.data_mode.follow.script import ScriptWatch

__tracebackhide__ = True

#: In the shared folder: what to show and the exit status, written last; and the folder of the pictures.
OUTCOME = "outcome.json"
PICTURES = "pictures"


@dataclass(frozen=True)
class Request:
    what: str
    stops: bool
    #: The folder that the pictures are going to be moved to.
    output: str | None
    is_sandboxed: bool


class _ScriptRun:
    def __init__(self, shared: Path, request: Request) -> None:
        self._shared = shared
        self._request = request
        self._patches = Patches()
        self._watch: ScriptWatch | None = None

    def _shown(self, journey: Journey) -> dict[str, Any]:
        files = {}
        if self._request.output is not None:
            (self._shared / PICTURES).mkdir()
            for key, name, png in journey_view.picture_files(journey):
                (self._shared / PICTURES / name).write_bytes(png)
                files[key] = os.path.join(self._request.output, name)
        view = journey_view.view(journey, files)
        lines = [pieces(line) for line in view.lines()]
        return {"status": view.status, "lines": lines, "data": strict_json.plain(view.data())}

    def _outcome(self, answer: Journey | BaseException) -> dict[str, Any]:
        if isinstance(answer, Journey):
            return self._shown(answer)
        if isinstance(answer, bdb.BdbQuit):
            return {"status": ExitCode.COULD_NOT_TELL}
        if isinstance(answer, EagerdbgError):
            notices.notice(str(answer))
            return {"status": ExitCode.BAD_USAGE if isinstance(answer, ValueError) else ExitCode.COULD_NOT_TELL}
        traceback.print_exception(answer)
        return {"status": ExitCode.COULD_NOT_TELL}

    def _end(self, answer: Journey | BaseException) -> NoReturn:
        """At once, so that the script does not get to train."""
        try:
            for stream in sys.stdout, sys.__stdout__, sys.stderr:
                with contextlib.suppress(OSError, ValueError, AttributeError):
                    stream.flush()  # type: ignore[union-attr]
            (self._shared / OUTCOME).write_text(json.dumps(self._outcome(answer)))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _start(self) -> None:
        from eagerdbg.data_mode.follow.script import ScriptWatch
        from eagerdbg.debugger import function_stops

        stop_in = function_stops.call_in_debugger if self._request.stops else None
        self._watch = ScriptWatch(Wanted.parse(self._request.what), stop_in, self._end, self._patches)

    def run(self, script: str, arguments: list[str]) -> NoReturn:
        if self._request.is_sandboxed:
            sandbox.settle_in(self._shared, self._patches)
        # The script's own calls would stop while its functions are traced, and for every element.
        self._patches.set(sys, "breakpointhook", lambda *args, **kwargs: None)
        imports.when_tensorflow_is_imported(self._start, self._patches)
        failure = None
        try:
            program.run_script(script, arguments)
        except program.CannotStart as error:
            self._end(error)
        except SystemExit as error:
            if error.code:
                failure = f"{script} exited with {error.code!r}"
        except Exception as error:
            place = frames.raised_at(error)
            where = f" at {summary.place(*place)}" if place else ""
            first_line = next(iter(str(error).strip().splitlines()), "")[:200]
            failure = f"{script} raised {type(error).__name__}{where}: {first_line}"
        if self._watch is None:
            self._end(program.CannotStart(failure or f"{script} did not import TensorFlow, so it has no pipeline"))
        self._watch.script_ended(failure)


def command(shared: Path, request: Request, script: list[str]) -> list[str]:
    """What starts this process. `script` is the script with its arguments."""
    return [sys.executable, "-m", __name__, str(shared), json.dumps(dataclasses.asdict(request)), *script]


if __name__ == "__main__":
    _ScriptRun(Path(sys.argv[1]), Request(**json.loads(sys.argv[2]))).run(sys.argv[3], sys.argv[4:])
