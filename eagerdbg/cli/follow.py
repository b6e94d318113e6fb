"""`eagerdbg follow`: shows one element after each stage of a script's pipeline."""

import argparse
from pathlib import Path

from eagerdbg._python import notices, sandbox
from eagerdbg.cli import follow_script, program, script_process
from eagerdbg.cli.script_process import Job
from eagerdbg.errors import UsageError
from eagerdbg.trace import folders
from eagerdbg.trace.wanted import Wanted
from eagerdbg.views.output import ExitCode, Output

HELP = "show one file, line, record or row after each stage of a script's pipeline"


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


def run(args: argparse.Namespace) -> Output | int:
    Wanted.parse(args.what)
    program.check_script(args.script)
    if args.output is not None and Path(args.output).is_file():
        raise UsageError(f"-o takes a folder for the pictures, and {args.output} is a file")
    request = {"what": args.what, "stops": args.stops, "output": args.output}
    job = Job(follow_script.__name__, request, [args.script, *args.arguments], args.json, not args.no_sandbox)
    with sandbox.opened() as box:
        if (answer := job.answer_or_say_why(box)) is None:
            return ExitCode.COULD_NOT_TELL
        if args.output is not None and "data" in answer:
            _keep_pictures(box.shared / follow_script.PICTURES, Path(args.output))
    return script_process.unpacked(answer)
