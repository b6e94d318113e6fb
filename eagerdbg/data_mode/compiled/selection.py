"""Describes the stages that decide which records a pipeline reads, and how. Saved records are past all of these."""

import collections
import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Variant, bodies, calls
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg.data_mode.stages.kinds import PASSAGES, Passage

_CUTS = Kind.take, Kind.skip, Kind.shard
#: The arguments that have no say in what a record is, or that are described by themselves.
_IDLE = {"input_dataset", "filenames", "buffer_size", "byte_offsets", "require_non_empty", "metadata", "name"}
_IDLE |= {"output_types", "output_shapes"}
_LONGEST = 60


def _all_calls(variant: Variant) -> Iterator[Call]:
    """With those inside functions."""
    for each in calls.upstream(calls.original_of(variant)):
        if (call := calls.call_of(each)) is None:
            if tf.is_symbolic_tensor(each) and each.op.type == "Identity":
                yield from _all_calls(each.op.inputs[0])
            continue
        yield call
        if call.kind in (Kind.flat_map, Kind.interleave):
            for inner in (*bodies.results(call["f"]), *call["other_arguments"]):
                if inner.dtype == tf.variant:
                    yield from _all_calls(inner)


def _value(argument: Any) -> Any:
    """None for what is computed anew for each inner dataset."""
    if isinstance(argument, list | tuple):
        return [_value(each) for each in argument]
    known = tf.get_static_value(argument) if tf.is_tensor(argument) else argument
    return np.asarray(known).tolist()


def _text(argument: Any) -> str:
    value = _value(argument)
    text = repr(os.fsdecode(value) if isinstance(value, bytes) else value)
    if len(text) <= _LONGEST:
        return text
    return f"{text[:_LONGEST]}... (checksum {hashlib.sha256(text.encode()).hexdigest()[:8]})"


def _names_in(call: Call) -> Iterator[str]:
    for given in tf.nest.flatten([call.arguments.get(name, ()) for name in ("filenames", "components")]):
        if tf.is_tensor(given) and given.dtype == tf.string and (names := tf.get_static_value(given)) is not None:
            yield from (os.path.normpath(os.fsdecode(name)) for name in np.ravel(np.asarray(names, object)))


def describe(variant: Variant, files: Collection[str]) -> list[str]:
    """A line for each cut, each argument of a reader, and each of these `files` that the pipeline lists."""
    lines, listed = [], set[str]()
    for call in _all_calls(variant):
        own = {name: value for name, value in call.arguments.items() if name not in _IDLE}
        if call.kind in _CUTS:
            lines.append(f"{call.kind.name}({', '.join(map(_text, own.values()))})")
        elif PASSAGES[call.kind] is Passage.READS_RECORDS:
            lines += [f"{call.kind.name}({name}={_text(value)})" for name, value in own.items()]
        listed |= set(map(os.path.normpath, files)).intersection(_names_in(call))
    return lines + [f"{file} among its files" for file in sorted(listed)]


def _few(lines: Sequence[str]) -> str:
    return ", ".join([*lines[:4], f"and {len(lines) - 4} more"] if len(lines) > 4 else lines)


def untried(saved: Sequence[str], now: Sequence[str]) -> str | None:
    """What to tell the user of a script whose description is `now`."""
    advice = "The saved records are used as they were read, so a fix of this kind shows only in a real run"
    if list(saved) == list(now):
        return None
    before, after = collections.Counter(saved), collections.Counter(now)
    changes = [f"now has {_few(list(after - before))}"] if after - before else []
    changes += [f"no longer has {_few(list(before - after))}"] if before - after else []
    what = " and ".join(changes) or "now chooses its records in another order"
    return f"not tried: the pipeline {what}. {advice}"
