"""`eagerdbg report`: writes a page about a run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from eagerdbg.cli import trace_argument
from eagerdbg.trace import folders
from eagerdbg.views import file_names, summary
from eagerdbg.views.output import Output

HELP = "write one offline HTML page: the finding, layer health, the pipeline, ops and source"


def add_arguments(parser: ArgumentParser) -> None:
    trace_argument.add_trace_argument(parser)
    parser.add_argument("-o", "--output", default="report.html", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--tensor", metavar="NAME", help="start the finding from this tensor or variable")
    parser.add_argument("--no-values", action="store_true", help="leave out values, statistics, messages and arguments")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> Output:
    from eagerdbg.views import report

    file_names.check_ending(Path(args.output), ".html", ".htm")
    trace = trace_argument.open_trace(args.trace)
    with folders.writing(Path(args.output)) as path, open(path, "wb") as file:
        page = report.render(trace, args.tensor, with_values=not args.no_values)
        size = file.write(page.html.encode())
    ops = summary.count_of(len(trace.ops), "op")
    if page.ops != len(trace.ops):
        ops = f"{page.ops:,} of {len(trace.ops):,} ops"
    holds = "source code and file names" if args.no_values else "source code and data (--no-values leaves the data out)"
    lines = [
        page.headline,
        f"wrote {args.output} ({size / 1e6:.1f} MB, {ops}); it holds your {holds}",
    ]
    result = {"output": args.output, "bytes": size, "ops": page.ops, "status": page.status}
    return Output(lambda: lines, lambda: result)
