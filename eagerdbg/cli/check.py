"""`eagerdbg check`: walks a pipeline and reports what is wrong with it."""

import contextlib
import sys
from argparse import ArgumentParser, Namespace

from eagerdbg import api
from eagerdbg._python import frames
from eagerdbg.cli import user_code
from eagerdbg.errors import EagerdbgError, UsageError
from eagerdbg.views import check_view, summary
from eagerdbg.views.output import Output

HELP = "walk a tf.data pipeline, and list its bad elements and stages"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE.py:FUNCTION", help="takes no arguments and returns the dataset")
    parser.add_argument(
        "--limit", type=int, metavar="N", help="stop after N elements (default: one pass over the data)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> Output:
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
        place = frames.raised_at(error)
        where = f" at {summary.place(*place)}" if place and not isinstance(error, SyntaxError) else ""
        raise UsageError(f"{args.target} raised {messages.first_line(error)}{where}") from error
    return check_view.view(report)
