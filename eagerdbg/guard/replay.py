"""Runs the step that went non-finite once more, op by op, and keeps the evidence."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import pause
from eagerdbg.analysis.why import root_cause
from eagerdbg.errors import NonFiniteError
from eagerdbg.export.names import UniqueNames
from eagerdbg.op_callbacks import stream, thread_state
from eagerdbg.op_callbacks.recording.run import Recording
from eagerdbg.trace import folders, loader, tags, tensor_proto
from eagerdbg.trace.settings import Settings
from eagerdbg.training.variables import Snapshot
from eagerdbg.views import finding_view, terminal

__tracebackhide__ = True

_NOT_REPRODUCED = (
    "random ops with a state of their own (tf.random.*) draw other numbers the second time, "
    "and XLA can round otherwise than eager ops"
)


def _parts(batch: Any) -> list[Any]:
    parts = tf.nest.flatten(batch, expand_composites=True)
    return [part for part in parts if isinstance(part, tf.Tensor | np.ndarray | np.generic | int | float)]


def _save(path: Path, named: Iterable[tuple[str, Any]]) -> None:
    names, arrays = UniqueNames(), dict[str, Any]()
    for name, value in named:
        if tf.is_tensor(value) and value.dtype in (tf.variant, tf.resource):
            continue
        arrays[names(name)] = tensor_proto.portable(np.asarray(value.numpy() if tf.is_tensor(value) else value))
    np.savez(path, **arrays)


def save_batch(path: Path, batch: Any) -> None:
    _save(path, ((f"arr_{number}", part) for number, part in enumerate(_parts(batch))))


def _show_batch(batch: Any) -> None:
    """Put the batch in the trace as an element, so that the finding can name the row at fault."""
    tensors = [part for part in _parts(batch) if isinstance(part, tf.Tensor)]
    sizes = {tensor.shape[0] for tensor in tensors if tensor.shape.rank}
    per_replica = any(isinstance(part, tf.distribute.DistributedValues) for part in tf.nest.flatten(batch))
    if len(sizes) == 1 and not per_replica:
        tag = tags.rows(tags.source("row", row, label="batch.npz") for row in range(sizes.pop()))
        stream.show_element(thread_state.StageCall(tags.OUTPUT, "", ("", 0), None, tag), tensors)


def replay(
    run: Callable[[], Any], batch: Any, good: Snapshot, step: int, dump_dir: folders.PathLike, reproduced: bool = True
) -> NonFiniteError:
    """`good` is the state before the step, and is the state again afterwards."""
    names = [variable.name.removesuffix(":0") for variable in good.variables]
    good.restore()
    with Recording(dump_dir, Settings(), first_step=step) as recording:
        try:
            with pause.paused():
                save_batch(recording.path / "batch.npz", batch)
                _save(recording.path / "state.npz", zip(names, good.values, strict=True))
            _show_batch(batch)
            run()
        finally:
            good.restore()
    trace = loader.open_trace(recording.path)
    finding = root_cause.why(trace, with_notes=False)
    if finding.origin is None or not reproduced:
        summary = f"the fault was noticed in step {step}, but did not happen again in the replay"
        finding = root_cause.not_reproduced(finding, summary, _NOT_REPRODUCED)
    lines = [terminal.render(line, colour=False) for line in finding_view.view(finding).lines()]
    saved = f"The state is the last good one. It, the batch and the trace are in {recording.path}"
    message = "\n".join([f"training went non-finite in step {step}", *lines, saved])
    return NonFiniteError(message, finding, recording.path, step)
