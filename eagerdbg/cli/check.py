"""`eagerdbg check`: finds the silent faults of a script, or walks one pipeline."""

import contextlib
import math
import os
import sys
from argparse import REMAINDER, SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from eagerdbg import api
from eagerdbg._python import sandbox
from eagerdbg.analysis.checks import accepted
from eagerdbg.cli import check_script, program, script_process, user_code
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.views import check_view, summary
from eagerdbg.views.output import ExitCode, Output

HELP = "find the silent faults of a script in a short run, or the bad elements of a tf.data pipeline"
_SECONDS = 10.0


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a number above 0, such as 50")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "eagerdbg check [OPTIONS] SCRIPT [ARGS ...]\n       eagerdbg check FILE.py:FUNCTION [--limit N]"
    what = "a script, which changes no file; or FILE.py:FUNCTION, which takes no arguments and returns a dataset"
    parser.add_argument("target", metavar="SCRIPT", help=what)
    parser.add_argument("arguments", nargs=REMAINDER, help=SUPPRESS, default=[])
    parser.add_argument("--json", action="store_true", help="print JSON")
    add = parser.add_argument_group("for a script").add_argument
    add("--steps", type=_count, metavar="N", help="train for N steps (default: 250, or as many as take 10 s)")
    add("--ignore", action="append", default=[], metavar="KIND", help="accept this kind of problem; can be repeated")
    add("--read-all", action="store_true", help=f"read its pipelines to their ends (default: for {_SECONDS:.0f} s)")
    add("--no-sandbox", action="store_true", help="let it change files and use the network")
    add = parser.add_argument_group("for a function").add_argument
    add("--limit", type=int, metavar="N", help="stop after N elements (default: one pass over the data)")


def _check_script(args: Namespace) -> Output | int:
    program.check_script(args.target)
    if args.limit is not None:
        raise UsageError("--limit is for FILE.py:FUNCTION; for a script, --steps sets how far it goes")
    ignored = sorted(accepted.kinds(args.ignore, Path(args.target).parent))
    request = {"steps": args.steps, "seconds": math.inf if args.read_all else _SECONDS, "ignored": ignored}
    script = [args.target, *args.arguments]
    job = script_process.Job(check_script.__name__, request, script, args.json, not args.no_sandbox)
    with sandbox.opened() as box:
        answer = job.answer_or_say_why(box)
    return ExitCode.COULD_NOT_TELL if answer is None else script_process.unpacked(answer)


def _check_function(args: Namespace) -> Output:
    if args.steps or args.ignore or args.read_all or args.no_sandbox:
        raise UsageError("FILE.py:FUNCTION takes only --limit and --json; the other options are for a script")
    build = user_code.lazy_function(args.target)
    sys.argv = [args.target.rpartition(":")[0]]

    from eagerdbg._tf import messages
    from eagerdbg.data_mode.check import walk

    # What the pipeline prints must not get into the JSON.
    own_prints = contextlib.redirect_stdout(sys.stderr) if args.json else contextlib.nullcontext()
    try:
        with own_prints, api.debug_mode(), check_view.live() as listener:
            report = walk.check(build, args.limit, listener)
    except EagerdbgError:
        raise
    except Exception as error:
        where = "" if isinstance(error, SyntaxError) else summary.where_raised(error)
        raise UsageError(f"{args.target} raised {messages.first_line(error)}{where}") from error
    return check_view.view(report)


def run(args: Namespace) -> Output | int:
    if ":" not in os.path.basename(args.target) or os.path.exists(args.target):
        return _check_script(args)
    # A function has no arguments, so what follows it are options.
    options = args.parser.parse_args([*args.arguments, args.target], args)
    if options.arguments:
        raise UsageError(f"unrecognized arguments: {options.target}; a function takes none")
    return _check_function(options)
