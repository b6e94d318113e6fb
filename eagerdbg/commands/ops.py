"""`ni`, `li` and `lo`: one op, and the ops around it."""

import argparse
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from eagerdbg._python import frames
from eagerdbg.commands.command import Command, Parser
from eagerdbg.errors import UsageError
from eagerdbg.trace import query, tags
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk
from eagerdbg.views import summary
from eagerdbg.views.output import BAD, DIM, HEADING, NAME, Line, Output, Styled

_CONSUMERS_SHOWN = 20


def _add_op_arguments(parser: Parser) -> None:
    parser.add_argument("node_name", metavar="NAME", help="an op, or one of its tensors")
    parser.add_argument("--step", type=int, help="the op of this step (default: the last)")


def _pick(trace: Trace, args: argparse.Namespace) -> tuple[Op, int]:
    """The op that the arguments name, and how many have its name."""
    op = query.last_op(trace, args.node_name)
    indices = query.named(trace, op.name)
    if args.step is not None:
        at_step = indices[query.column(trace, "step")[indices] == args.step]
        if not len(at_step):
            raise UsageError(f"{op.name} was not recorded in step {args.step}")
        op = trace.ops[at_step[-1]]
    return op, len(indices)


def _control(trace: Trace, op: Op, upstream: bool) -> list[Op]:
    names = query.site_of(trace, op.index).control_inputs
    if upstream and not names:
        return []
    test = (lambda site: site.stem in names) if upstream else (lambda site: op.name in site.control_inputs)
    found = (trace.ops[index] for index in query.select(trace, test, steps=op.step))
    return list({index.name: index for index in found}.values())


def _stack_lines(trace: Trace, op: Op) -> Iterator[Line]:
    for frame in op.stack:
        text = f"  {summary.place(frame.file, frame.line)} in {frame.function}"
        mine = frames.owner_of(frame.file) is frames.Owner.USER
        yield text if mine else Styled(text, DIM)
        if mine and (source := query.code(trace, frame.file, frame.line)):
            yield f"      {source}"
    if not op.stack:
        yield "  the dump has none"


def _node_info(trace: Trace, args: argparse.Namespace) -> Output:
    op, count = _pick(trace, args)
    consumers = trace.consumers(op)
    control = _control(trace, op, upstream=True)
    dumps = [tensor for run in trace.get_ops(op.name) for tensor in run.outputs] if args.dumps else []

    def lines() -> Iterator[Line]:
        yield [Styled(op.name, NAME), f"  {op.type}, {op.phase}, step {op.step}"]
        facts = {
            "line": summary.code_line(op),
            "forward": op.forward and op.forward.name,
            "element": op.element and f"{op.element.index} of {op.element.stage}: {tags.describe(op.element.sources)}",
            "device": op.device,
            "thread": op.thread,
            "worker": op.worker,
            "inside": op.opaque and "compiled, so not observed",
            "recorded": count > 1 and f"{count:,} times (choose with --step)",
        }
        yield from (f"  {label:<9}{text}" for label, text in facts.items() if text)
        if op.error:
            yield Styled(f"  {'raised':<9}{op.error}", BAD)
        sections: dict[str, list[Line]] = {
            "inputs": [["  ", *summary.named_line(tensor)] for tensor in op.inputs],
            "control inputs": [f"  {other.name}" for other in control],
            "outputs": [["  ", *summary.named_line(tensor)] for tensor in op.outputs],
            f"consumers ({len(consumers)})": [f"  {user.name}" for user in consumers[:_CONSUMERS_SHOWN]],
            "attributes": [f"  {key} = {value}" for key, value in op.attrs.items()] if args.attributes else [],
            "dumps": [[f"  step {tensor.op.step}  ", *summary.named_line(tensor)] for tensor in dumps],
            "traceback": list(_stack_lines(trace, op)) if args.traceback else [],
        }
        for title, body in sections.items():
            if body:
                yield Styled(title, HEADING)
                yield from body

    def data() -> dict[str, Any]:
        return {
            **summary.op_data(op),
            **{field: getattr(op, field) for field in ("device", "attrs", "error", "opaque", "element")},
            "forward": op.forward and summary.op_data(op.forward),
            "inputs": map(summary.tensor_data, op.inputs),
            "control_inputs": [other.name for other in control],
            "outputs": map(summary.tensor_data, op.outputs),
            "consumers": map(summary.op_data, consumers),
            "stack": [frame._asdict() for frame in op.stack],
            **({"dumps": map(summary.tensor_data, dumps)} if args.dumps else {}),
        }

    return Output(lines, data)


def _add_info_arguments(parser: Parser) -> None:
    _add_op_arguments(parser)
    parser.add_argument("-a", "--attributes", action="store_true", help="add its attributes")
    parser.add_argument("-d", "--dumps", action="store_true", help="add its outputs in every step")
    parser.add_argument("-t", "--traceback", action="store_true", help="add its stack")


def _add_tree_arguments(parser: Parser) -> None:
    _add_op_arguments(parser)
    parser.add_argument("-r", "--recursive", action="store_true", help="go on from each op found")
    parser.add_argument("-d", "--depth", type=int, default=20, help="how far -r goes (default: %(default)s)")
    parser.add_argument("-t", "--op_type", action="store_true", help="show op types")
    parser.add_argument("-c", "--control", action="store_true", help="include a graph's control edges")


def _neighbours(trace: Trace, op: Op, upstream: bool, control: bool) -> list[Op | Tensor]:
    return [*(op.inputs if upstream else trace.consumers(op)), *(_control(trace, op, upstream) if control else ())]


@dataclass(eq=False)
class _Branch:
    depth: int
    entry: Op | Tensor

    @property
    def op(self) -> Op | None:
        return self.entry.producer if isinstance(self.entry, Tensor) else self.entry


def _tree(trace: Trace, root: Op, args: argparse.Namespace, upstream: bool) -> Iterator[tuple[int, Op | Tensor, bool]]:
    """Depth first: each entry's depth, the op or tensor, and whether its branch is shown elsewhere."""
    limit = args.depth if args.recursive else 1
    opened = set()

    def open_op(op: Op, depth: int) -> list[_Branch]:
        opened.add(op.index)
        return [_Branch(depth + 1, entry) for entry in _neighbours(trace, op, upstream, args.control)]

    def below(branch: _Branch) -> list[_Branch]:
        if branch.op is None or branch.depth >= limit or branch.op.index in opened:
            return []
        return open_op(branch.op, branch.depth)

    for branch in walk(open_op(root, 0), below, depth_first=True):
        is_repeated = branch.op is not None and branch.depth < limit and branch.op.index in opened
        yield branch.depth, branch.entry, is_repeated


def _list_tree(upstream: bool, trace: Trace, args: argparse.Namespace) -> Output:
    root, _ = _pick(trace, args)

    def lines() -> Iterator[Line]:
        yield [f"{'inputs' if upstream else 'consumers'} of ", Styled(root.name, NAME), f" in step {root.step}"]
        for depth, entry, repeated in _tree(trace, root, args, upstream):
            op = entry.producer if isinstance(entry, Tensor) else entry
            shown = entry if isinstance(entry, Tensor) else next(iter(entry.outputs), None)
            notes = ["no op produced it"] if op is None else []
            notes += [summary.place(op.file, op.line)] if op and op.file else []
            notes += [f"step {op.step}"] if op and op.step != root.step else []
            notes += ["control"] if upstream and isinstance(entry, Op) else []
            notes += ["see above"] if repeated else []
            kind = f"[{op.type}] " if args.op_type and op else ""
            values = ["  ", *summary.one_line(shown)] if shown else []
            yield ["  " * depth + kind, Styled(entry.name, NAME), *values, Styled(f"  {', '.join(notes)}", DIM)]

    def data() -> Iterator[dict[str, Any]]:
        for depth, entry, _ in _tree(trace, root, args, upstream):
            described = summary.tensor_data(entry) if isinstance(entry, Tensor) else summary.op_data(entry)
            yield {"depth": depth, **described}

    return Output(lines, data)


_list_inputs = functools.partial(_list_tree, True)
_list_outputs = functools.partial(_list_tree, False)
COMMANDS = (
    Command(("ni", "node_info"), "describe one op", _add_info_arguments, _node_info),
    Command(("li", "list_inputs"), "list what an op was computed from", _add_tree_arguments, _list_inputs),
    Command(("lo", "list_outputs"), "list the ops that used an op's results", _add_tree_arguments, _list_outputs),
)
