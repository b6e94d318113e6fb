"""`lp`: where the time went."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

from eagerdbg.analysis import profile
from eagerdbg.commands.command import Command, Parser, pattern
from eagerdbg.errors import UsageError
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
    if trace._stores[0].run.get("writer"):
        raise UsageError("TensorFlow's dumps do not say how long ops took; a trace from `eagerdbg run` does")

    def key(site: Site) -> str | None:
        starts = (args.node_name_filter, site.name(0)), (args.op_type_filter, site.type)
        contains = (args.device_name_filter, site.device), (args.file_path_filter, site.file)
        passes = all(p.match(text) for p, text in starts if p) and all(
            p.search(text or "") for p, text in contains if p
        )
        return _KEYS[args.by](site) if passes else None

    def order(item: tuple[Any, profile.Group]) -> Any:
        return item[0] if args.sort_by in _KEYS else -item[1].ops if args.sort_by == "count" else -item[1].seconds

    groups = sorted(profile.groups(trace, key).items(), key=order, reverse=args.reverse)
    total, unit = sum(group.seconds for _, group in groups) or 1.0, _UNITS[args.time_unit]

    def lines() -> Iterator[Line]:
        rows = [
            [
                str(name),
                f"{g.ops:,}",
                f"{g.seconds * unit:,.2f}",
                f"{g.seconds / g.ops * unit:,.3f}",
                f"{g.seconds / total:.1%}",
            ]
            for name, g in groups
        ]
        yield from table(
            [args.by.replace("_", " "), ">ops", f">total {args.time_unit}", f">mean {args.time_unit}", ">share"], rows
        )
        yield Styled(_INCLUDES, DIM)

    listed = [{"name": name, "ops": group.ops, "seconds": group.seconds} for name, group in groups]
    return Output(lines, lambda: {"by": args.by, "includes": _INCLUDES, "groups": listed})


COMMANDS = (Command(("lp", "list_profile"), "add up time by op type, layer or line", _add_arguments, _run),)
