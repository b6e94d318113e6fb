"""Writes a step's batch and state as .npz files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.export.names import UniqueNames
from eagerdbg.trace import folders, tensor_proto
from eagerdbg.training import variables
from eagerdbg.training.variables import Health, Snapshot


def _save(path: Path, values: Iterable[tuple[str, Any]]) -> None:
    arrays = dict[str, Any]()
    for name, value in values:
        arrays[name] = tensor_proto.portable(np.asarray(value.numpy() if tf.is_tensor(value) else value))
    with folders.replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def _has_value(value: object) -> bool:
    return getattr(value, "dtype", None) not in (tf.variant, tf.resource) or not tf.is_tensor(value)


def save_batch(path: Path, batch: Sequence[Any]) -> None:
    _save(path, ((f"arr_{number}", part) for number, part in enumerate(filter(_has_value, batch))))


def named(state: Snapshot, health: Health) -> dict[str, tuple[Handle, TfTensor]]:
    """By their names in a file. The weights come first, in the order in which they were made."""
    ordered = sorted(state.values.values(), key=lambda each: (not health.is_trained(each[0]), tensors.id_of(each[0])))
    names = UniqueNames()
    return {names(variables.name_of(handle)): (handle, value) for handle, value in ordered if _has_value(value)}


def save_state(path: Path, state: Snapshot, health: Health) -> None:
    _save(path, ((name, value) for name, (_, value) in named(state, health).items()))
