"""`ls` and `ps`: the source files that ran ops."""

import argparse
import difflib
import os
from collections.abc import Iterator
from typing import Any

from eagerdbg.analysis import profile
from eagerdbg.commands.command import Command, Parser, pattern
from eagerdbg.errors import UnknownNameError
from eagerdbg.trace import query
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.sites import Site
from eagerdbg.trace.trace import Trace
from eagerdbg.views import summary
from eagerdbg.views.output import BAD, DIM, NAME, Line, Output, Styled, row, table

_MAX_CODE_WIDTH = 72
_TYPES_SHOWN = 3


def _trouble(group: profile.Group) -> Styled:
    counts = {"with NaN": group.with_nan, "with inf": group.with_inf, "raised": group.failed}
    return Styled(", ".join(f"{count:,} {label}" for label, count in counts.items() if count), BAD)


def _counts(group: profile.Group) -> dict[str, int]:
    return {name: getattr(group, name) for name in ("ops", "with_nan", "with_inf", "failed")}


def _add_list_arguments(parser: Parser) -> None:
    parser.add_argument("-p", "--path_filter", type=pattern, metavar="REGEX", help="only files that contain a match")
    parser.add_argument("-n", "--node_name_filter", type=pattern, metavar="REGEX", help="count only these ops")


def _list_source(trace: Trace, args: argparse.Namespace) -> Output:
    def wanted(site: Site) -> str | None:
        named = args.node_name_filter is None or any(map(args.node_name_filter.match, (site.stem, site.name(0))))
        in_path = site.file and (args.path_filter is None or args.path_filter.search(site.file))
        return site.file if named and in_path else None

    files = sorted(profile.groups(trace, wanted).items())
    rows: list[list[Line]] = [[summary.short_path(file), f"{group.ops:,}", _trouble(group)] for file, group in files]
    lines = list(table(["file", ">ops", ""], rows)) if rows else ["no op in this trace has a source line"]
    return Output(lambda: lines, lambda: [{"file": file, **_counts(group)} for file, group in files])


def _find_file(trace: Trace, name: str) -> str:
    known = sorted({site.file for site in query.sites(trace) if site.file})
    known += [path for path in query.stored_files(trace) if path not in known]
    exact = [path for path in known if path in (name, os.path.abspath(name))]
    matches = exact or [path for path in known if path.endswith(os.sep + os.path.normpath(name))]
    if len(set(matches)) == 1:
        return matches[0]
    near = matches or difflib.get_close_matches(name, list(map(summary.short_path, known)), cutoff=0.3)
    hint = f"did you mean {', '.join(near)}?" if near else "`eagerdbg ls` lists the files"
    raise UnknownNameError(f"the trace has {'several files' if matches else 'no file'} named {name}; {hint}")


def _add_print_arguments(parser: Parser) -> None:
    parser.add_argument("source_file_path", metavar="FILE", help="a path, or the end of one")
    parser.add_argument("-t", "--tensors", action="store_true", help="list each line's tensors under it")
    parser.add_argument("-m", "--max_elements_per_line", type=int, default=10, metavar="N", help="how many, with -t")
    parser.add_argument("-b", "--line_begin", type=int, default=1, metavar="LINE", help="start at this line")


def _print_source(trace: Trace, args: argparse.Namespace) -> Output:
    file = _find_file(trace, args.source_file_path)
    by_line = profile.groups(trace, lambda site: site.line if site.file == file else None)
    texts = dict(enumerate(trace.source(file), 1))
    numbers = [n for n in sorted({*texts, *by_line}) if n >= args.line_begin]
    measured = query.has_statistics(trace)

    def tensors(number: int) -> list[Tensor]:
        indices = query.select(trace, lambda site: (site.file, site.line) == (file, number))
        return [tensor for index in indices[: args.max_elements_per_line] for tensor in trace.ops[index].outputs]

    def lines() -> Iterator[Line]:
        yield Styled(summary.short_path(file) + ("" if texts else " (its text is not in the trace)"), NAME)
        code = {number: texts.get(number, "").expandtabs(4) for number in numbers}
        width = min(max((len(code[number]) for number in numbers if number in by_line), default=0), _MAX_CODE_WIDTH)
        for number in numbers:
            remark: list[str | Styled] = []
            if group := by_line.get(number):
                types = [name for name, _ in group.types.most_common()]
                listed = ", ".join(types[:_TYPES_SHOWN] + (["..."] if len(types) > _TYPES_SHOWN else []))
                verdict = _trouble(group) if _trouble(group).text else Styled("finite" if measured else "", DIM)
                remark = [Styled(f"# {summary.count_of(group.ops, 'op')}: {listed}  ", DIM), verdict]
            yield row([Styled(str(number), DIM), code[number], remark], [-5, width, 0])
            if group and args.tensors:
                for tensor in tensors(number):
                    yield [f"{'':9}step {tensor.op.step}  ", *summary.named_line(tensor)]

    def data() -> dict[str, Any]:
        def about(number: int) -> dict[str, Any]:
            group = by_line.get(number, profile.Group())
            listed = {"tensors": list(map(summary.tensor_data, tensors(number)))} if args.tensors and group.ops else {}
            return {"line": number, "text": texts.get(number), **_counts(group), "op_types": group.types, **listed}

        return {"file": file, "lines": map(about, numbers)}

    return Output(lines, data)


COMMANDS = (
    Command(("ls", "list_source"), "list the source files that ran ops", _add_list_arguments, _list_source),
    Command(("ps", "print_source"), "print a source file with each line's ops", _add_print_arguments, _print_source),
)
