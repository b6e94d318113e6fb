"""`eagerdbg follow`: shows one element after each stage of a script's pipeline."""

import argparse
import json
import subprocess
from pathlib import Path

from eagerdbg._python import notices, sandbox
from eagerdbg.cli import follow_script, program
from eagerdbg.cli.follow_script import Request
from eagerdbg.errors import UsageError
from eagerdbg.trace import folders
from eagerdbg.trace.wanted import Wanted
from eagerdbg.views.output import ExitCode, Line, Output, Styled

HELP = "show one file, line, record or row after each stage of a script's pipeline"
_STDERR = 2
_WAY_OUT = "--no-sandbox lets it do all that it does before it trains"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "eagerdbg follow [OPTIONS] WHAT SCRIPT [ARGS ...]"
    add = parser.add_argument
    add("what", metavar="WHAT", help="a file's name or its end; FILE:N for a line (from 1) or a record (from 0); row:N")
    add("script", metavar="SCRIPT", help="it runs until it trains, and changes no file")
    add("arguments", nargs=argparse.REMAINDER, help=argparse.SUPPRESS, default=[])
    add("--break", dest="stops", action="store_true", help="stop in each function, for this element alone")
    add("-o", "--output", metavar="DIR", help="write a PNG file of each image and mask after each stage")
    add("--no-sandbox", action="store_true", help="let the script change files and use the network")
    add("--json", action="store_true", help="print JSON")


def _keep_pictures(written: Path, folder: Path) -> None:
    files = sorted(written.iterdir())
    if not files:
        return notices.notice(f"nothing was written to {folder}, as no stage gives an image or a mask")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise folders.cannot_write(folder, error) from error
    for file in files:
        with folders.writing(folder / file.name) as partial:
            partial.write_bytes(file.read_bytes())
    return None


def _passed_on(shared: Path, args: argparse.Namespace) -> Output | int:
    outcome = json.loads((shared / follow_script.OUTCOME).read_text())
    if "data" not in outcome:
        return int(outcome["status"])
    if args.output is not None:
        _keep_pictures(shared / follow_script.PICTURES, Path(args.output))
    lines: list[Line] = [[Styled(*piece) for piece in line] for line in outcome["lines"]]
    return Output(lambda: lines, lambda: outcome["data"], outcome["status"])


def run(args: argparse.Namespace) -> Output | int:
    Wanted.parse(args.what)
    program.check_script(args.script)
    if args.output is not None and Path(args.output).is_file():
        raise UsageError(f"-o takes a folder for the pictures, and {args.output} is a file")
    request = Request(args.what, args.stops, args.output, is_sandboxed=not args.no_sandbox)
    # What the script prints must not get into the JSON.
    stdout = _STDERR if args.json else None
    try:
        with sandbox.opened() as box:
            command = follow_script.command(box.shared, request, [args.script, *args.arguments])
            status = box.run(command, stdout) if request.is_sandboxed else subprocess.call(command, stdout=stdout)
            if (box.shared / follow_script.OUTCOME).exists():
                return _passed_on(box.shared, args)
        ending = f"exit code {status}" if status >= 0 else f"signal {-status}"
        notices.notice(f"the process of {args.script} ended with {ending} before there was an answer")
    except sandbox.Unavailable as reason:
        notices.notice(f"this machine cannot keep {args.script} from changing your files: {reason}; {_WAY_OUT}")
    except sandbox.Stopped as reason:
        notices.notice(f"{args.script} was stopped: {reason}; {_WAY_OUT}")
    return ExitCode.COULD_NOT_TELL
