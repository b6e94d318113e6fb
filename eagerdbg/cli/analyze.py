"""`eagerdbg analyze`: opens a trace at a prompt."""

from argparse import ArgumentParser, Namespace

from eagerdbg.cli import trace_argument
from eagerdbg.commands import prompt

HELP = "explore a trace at a prompt, with the commands below"


def add_arguments(parser: ArgumentParser) -> None:
    trace_argument.add_trace_argument(parser)
    stock = parser.add_argument_group("flags of TensorFlow's offline_analyzer")
    stock.add_argument("--dump_dir", "--dump-dir", help="the same as TRACE")
    stock.add_argument("--ui_type", help="no effect: there is one prompt")
    stock.add_argument("--validate_graph", nargs="?", metavar="BOOL", help="no effect: damage is always reported")
    stock.add_argument("--log_usage", nargs="?", metavar="BOOL", help="no effect: nothing is logged")


def run(args: Namespace) -> int:
    prompt.run(trace_argument.open_trace(args.dump_dir or args.trace))
    return 0
