"""Describes the stages that decide which records a pipeline reads, and how. Saved records are past all of these."""

import collections
import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Variant, bodies, calls
from eagerdbg._tf.data.calls import Call
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of

#: The arguments that have no say in what a record is, or that are described by themselves.
_IDLE = {"input_dataset", "filenames", "buffer_size", "byte_offsets", "require_non_empty", "metadata", "name"}
_IDLE |= {"output_types", "output_shapes"}
_LONGEST = 60
_LISTED = "{} among its files"


def _all_stages(variant: Variant) -> Iterator[Stage]:
    """With those inside functions. Saved steps have their lines in this order."""
    for dataset in calls.upstream(calls.original_of(variant)):
        if calls.call_of(dataset) is None:
            if tf.is_symbolic_tensor(dataset) and dataset.op.type == "Identity":
                yield from _all_stages(dataset.op.inputs[0])
            continue
        stage = stage_of(dataset)
        yield stage
        if stage.opens_datasets:
            for inner in (*bodies.results(stage.call["f"]), *stage.call.captured_by("f")):
                if inner.dtype == tf.variant:
                    yield from _all_stages(inner)


def _value(argument: Any) -> Any:
    """None for what is computed anew for each inner dataset."""
    if isinstance(argument, list | tuple):
        return [_value(item) for item in argument]
    return np.asarray(calls.known_value(argument)).tolist()


def _text(argument: Any) -> str:
    value = _value(argument)
    text = repr(os.fsdecode(value) if isinstance(value, bytes) else value)
    if len(text) <= _LONGEST:
        return text
    return f"{text[:_LONGEST]}... (checksum {hashlib.sha256(text.encode()).hexdigest()[:8]})"


def settings(call: Call) -> dict[str, str]:
    """The text of each argument that has a say in which records are read, or how."""
    return {name: _text(value) for name, value in call.arguments.items() if name not in _IDLE}


def _names_in(stage: Stage) -> Iterator[str]:
    for given in tf.nest.flatten(stage.listed_files()):
        if tf.is_tensor(given) and given.dtype == tf.string and (names := tf.get_static_value(given)) is not None:
            yield from (os.path.normpath(os.fsdecode(name)) for name in np.ravel(np.asarray(names, object)))


def describe(variant: Variant, files: Collection[str]) -> list[str]:
    """A line for each cut, each argument of a reader, and each of these `files` that the pipeline lists."""
    lines: list[str] = []
    listed: set[str] = set()
    for stage in _all_stages(variant):
        lines += stage.selection()
        listed |= set(map(os.path.normpath, files)).intersection(_names_in(stage))
    return lines + [_LISTED.format(file) for file in sorted(listed)]


def without(lines: Sequence[str], files: Collection[str]) -> list[str]:
    """A description that does not say whether these files are listed."""
    left_out = {_LISTED.format(os.path.normpath(file)) for file in files}
    return [line for line in lines if line not in left_out]


def _few(lines: Sequence[str]) -> str:
    return ", ".join([*lines[:4], f"and {len(lines) - 4} more"] if len(lines) > 4 else lines)


def untried(saved: Sequence[str], now: Sequence[str]) -> str | None:
    """What to tell the user of a script whose description is `now`."""
    advice = "The saved records are used as they were read, so a fix of this kind shows only in a real run"
    if list(saved) == list(now):
        return None
    before = collections.Counter(saved)
    after = collections.Counter(now)
    changes = [f"now has {_few(list(after - before))}"] if after - before else []
    changes += [f"no longer has {_few(list(before - after))}"] if before - after else []
    what = " and ".join(changes) or "now chooses its records in another order"
    return f"not tried: the pipeline {what}. {advice}"
