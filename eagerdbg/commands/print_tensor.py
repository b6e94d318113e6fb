"""`pt`: prints one tensor."""

import argparse
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from eagerdbg.commands.command import Command, Parser
from eagerdbg.errors import EagerdbgError, UsageError, ValueNotKeptError
from eagerdbg.trace import folders, health, query, tensor_proto
from eagerdbg.trace.records import Array, Health, Tensor, finite_variance
from eagerdbg.trace.trace import Trace
from eagerdbg.views import file_names, pictures, summary
from eagerdbg.views.output import DIM, HEADING, Line, Output, Styled, table

_MAX_PLACES = 20


def _ranges(text: str) -> list[tuple[float, float]]:
    try:
        parsed = np.array(json.loads(re.sub(r"\binf\b", "Infinity", text)), float)
        if parsed.ndim in (1, 2) and parsed.shape[-1] == 2:
            return [(low, high) for low, high in parsed.reshape(-1, 2).tolist()]
    except (ValueError, TypeError):
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a range such as [-1, 1], or a list of ranges")


def _add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("tensor_name", metavar="NAME", help="a tensor, with or without a slice: dense/MatMul_0:0[0, :4]")
    add("-n", "--number", type=int, help="which of the tensors of this name, from 0 (default: the last)")
    add("--step", type=int, help="the one of this step")
    add("-r", "--ranges", type=_ranges, help="mark the values in [LOW, HIGH], or in a list of such ranges")
    add("-a", "--all", dest="print_all", action="store_true", help="print every value, however many")
    add("-s", "--numeric_summary", action="store_true", help="add counts and statistics")
    add("-w", "--write_path", metavar="FILE", help="save the values as FILE.npy, or draw them as FILE.png")


def _index(part: str) -> Any:
    if part.strip() == "...":
        return Ellipsis
    bounds = [int(bound) if bound.strip() else None for bound in part.split(":")]
    return slice(*bounds) if len(bounds) > 1 else int(part)


def split_slice(text: str) -> tuple[str, str | None]:
    """A name, and what is between the brackets that follow it."""
    parts = re.fullmatch(r"(.*?)\[([^\[\]]*)\]\s*", text, re.DOTALL)
    return (parts[1], parts[2]) if parts else (text, None)


def sliced(value: Array, text: str | None) -> Array:
    try:
        return value if text is None else np.asarray(value[tuple(map(_index, text.split(",")))], value.dtype)
    except (ValueError, TypeError, IndexError) as error:
        raise UsageError(f"cannot take [{text}] of a tensor of shape {list(value.shape)}: {error}") from None


def pick(trace: Trace, name: str, number: int | None, step: int | None = None) -> tuple[Tensor, int, int]:
    """One of the tensors of a name, its number among them, and how many there are."""
    indices, slot = query.occurrences(trace, name)
    if step is not None:
        at_step = np.flatnonzero(query.column(trace, "step")[indices] == step)
        if not len(at_step):
            raise UsageError(f"{name} was not recorded in step {step}; `history {name}` lists its steps")
        number = int(at_step[0]) if number is None else number
    number = -1 if number is None else number
    if not -len(indices) <= number < len(indices):
        times = summary.count_of(len(indices), "time")
        raise UsageError(f"{name} was recorded {times}, so there is no number {number}")
    return next(query.tensors(trace, indices[[number]], slot)), number % len(indices), len(indices)


def save(value: Array, path: str) -> str:
    """Writes NumPy's format or a picture, as the name says. Gives a line that tells what was written."""
    if file_names.check_ending(Path(path), ".npy", ".png") == ".npy":
        with folders.writing(Path(path)) as partial, open(partial, "wb") as file:
            np.save(file, tensor_proto.portable(value), allow_pickle=False)
        return f"saved to {path}"
    picture = pictures.picture(value, full_size=True)
    if picture is None:
        raise UsageError(f"cannot write {path}: a picture needs two numbers or more; a .npy file takes any values")
    with folders.writing(Path(path)) as partial:
        partial.write_bytes(picture.png)
    details = "; ".join(filter(None, [f"{picture.width} x {picture.height} pixels", picture.caption]))
    return f"saved to {path} ({details})"


def _in_ranges(value: Array, ranges: list[tuple[float, float]]) -> Array:
    if value.dtype.kind in "Oc":
        raise UsageError("-r needs a tensor of real numbers")
    return np.argwhere(np.any([(value >= low) & (value <= high) for low, high in ranges], axis=0))


def _counts(measured: Health, value: Array | None) -> dict[str, Any]:
    return {
        "total": measured.size,
        "nan": measured.nan_count,
        "-inf": measured.neg_inf_count,
        "negative": measured.negative_count,
        "zero": measured.zero_count,
        "positive": measured.positive_count,
        "+inf": measured.pos_inf_count,
        "min": measured.min,
        "max": measured.max,
        "mean": measured.mean,
        "std": None if value is None or measured.min is None else math.sqrt(finite_variance(value)),
    }


def _run(trace: Trace, args: argparse.Namespace) -> Output:
    name, slicing = split_slice(args.tensor_name)
    tensor, number, total = pick(trace, name, args.number, args.step)
    if args.step is not None and tensor.op.step != args.step:
        raise UsageError(f"number {number} of {name} is from step {tensor.op.step}, not {args.step}; give -n or --step")
    value: Array | None = None
    missing: EagerdbgError | None = None
    try:
        value = sliced(tensor.value(), slicing)
    except ValueNotKeptError as error:
        if slicing is not None or args.write_path or args.ranges:
            raise
        missing = None if args.numeric_summary and tensor.health else error
    measured = tensor.health if value is None else health.health_of(value)
    counts = _counts(measured, value) if args.numeric_summary and measured and measured.counted else None
    places = _in_ranges(value, args.ranges) if args.ranges and value is not None else None
    saved = save(value, args.write_path) if args.write_path and value is not None else None

    def lines() -> Iterator[Line]:
        op = tensor.op
        yield summary.named_line(tensor)
        which = f"; number {number} of 0 to {total - 1} (choose with -n or --step)" if total > 1 else ""
        by_default = total > 1 and args.number is None and args.step is None
        step = f"step {op.step} (the last that has it)" if by_default else f"step {op.step}"
        yield [Styled(step, HEADING), Styled(f", {summary.place(op.file, op.line)}{which}", DIM)]
        if value is not None:
            if slicing is not None:
                yield [f"[{slicing}]  ", *summary.array_line(tensor.dtype, value)]
            yield from summary.value_lines(value, args.print_all)
            if places is not None:
                yield f"{len(places):,} of {value.size:,} values are in range"
                shown = places if args.print_all else places[:_MAX_PLACES]
                yield from (f"  {place} = {value[tuple(place)]}" for place in shown.tolist())
        if counts:
            yield from table([f">{key}" for key in counts], [[summary.number(number) for number in counts.values()]])
        if saved:
            yield saved

    def data() -> dict[str, Any]:
        extras = {"numeric_summary": counts, "in_ranges": places, "saved": saved and args.write_path}
        given = {key: extra for key, extra in extras.items() if extra is not None}
        return {**summary.tensor_data(tensor), "number": number, "count": total, "value": value, **given}

    return Output(lines, data, error=missing)


COMMANDS = (Command(("pt", "print_tensor"), "print a tensor's values", _add_arguments, _run),)
