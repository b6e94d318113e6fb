"""`lp`: where the time went."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

from eagerdbg.analysis import profile
from eagerdbg.commands.command import Command, Parser, pattern
from eagerdbg.errors import UsageError
from eagerdbg.trace import query
from eagerdbg.trace.op_filter import passes
from eagerdbg.trace.sites import Site
from eagerdbg.trace.trace import Trace
from eagerdbg.views import summary
from eagerdbg.views.output import DIM, Line, Output, Styled, table

_INCLUDES = (
    "Time runs from an eager op's dispatch to its return: it includes dispatch and first-call set-up, but not Python "
    "between ops or the recorder. On a GPU it is the time to enqueue the op."
)
_KEYS: dict[str, Callable[[Site], str]] = {
    "op_type": lambda site: site.type,
    "layer": profile.layer_of,
    "line": lambda site: summary.place(site.file, site.line),
    "node": lambda site: site.stem,
}
_UNITS = {"us": 1e6, "ms": 1e3, "s": 1.0}


def _add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--by", choices=_KEYS, default="op_type", help="what to add up by (default: %(default)s)")
    add("-n", "--node_name_filter", type=pattern, metavar="REGEX")
    add("-t", "--op_type_filter", type=pattern, metavar="REGEX")
    add("-d", "--device_name_filter", type=pattern, metavar="REGEX")
    add("-f", "--file_path_filter", type=pattern, metavar="REGEX")
    add("-s", "--sort_by", choices=["exec_time", "op_time", "count", *_KEYS], default="exec_time")
    add("-r", "--reverse", action="store_true")
    add("--time_unit", choices=_UNITS, default="ms")


def _run(trace: Trace, args: argparse.Namespace) -> Output:
    if query.run(trace).tfdbg:
        raise UsageError("TensorFlow's dumps do not say how long ops took; a trace from `eagerdbg run` does")

    def key(site: Site) -> str | None:
        starts = passes(args.node_name_filter, site.name(0)) and passes(args.op_type_filter, site.type)
        contains = (args.device_name_filter, site.device), (args.file_path_filter, site.file)
        return _KEYS[args.by](site) if starts and all(p.search(text or "") for p, text in contains if p) else None

    def order(item: tuple[str, profile.Group]) -> Any:
        name, group = item
        if args.sort_by in _KEYS:
            return name
        return -group.ops if args.sort_by == "count" else -group.seconds

    groups = sorted(profile.groups(trace, key).items(), key=order, reverse=args.reverse)
    total = sum(group.seconds for _, group in groups) or 1.0
    unit = _UNITS[args.time_unit]

    def lines() -> Iterator[Line]:
        rows = []
        for name, group in groups:
            times = f"{group.seconds * unit:,.2f}", f"{group.seconds / group.ops * unit:,.3f}"
            rows.append([name, f"{group.ops:,}", *times, f"{group.seconds / total:.1%}"])
        headings = args.by.replace("_", " "), ">ops", f">total {args.time_unit}", f">mean {args.time_unit}", ">share"
        yield from table(headings, rows)
        yield Styled(_INCLUDES, DIM)

    listed = [{"name": name, "ops": group.ops, "seconds": group.seconds} for name, group in groups]
    return Output(lines, lambda: {"by": args.by, "includes": _INCLUDES, "groups": listed})


COMMANDS = (Command(("lp", "list_profile"), "add up time by op type, layer or line", _add_arguments, _run),)
