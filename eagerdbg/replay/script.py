"""Writes a shrunk step as a script and its data, which need only TensorFlow and NumPy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._tf.ops import kernels, runtime_functions
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs import saving, tapped_copies
from eagerdbg.graphs.taps import Taps
from eagerdbg.replay.reader import SavedStep
from eagerdbg.replay.shrink import Shrunk
from eagerdbg.trace import folders
from eagerdbg.training import variables

SCRIPT = "repro.py"
DATA = "repro.npz"
#: What the script's assertions say.
NOT_FINITE = "NaN or infinite after the step"
SPIKE = "the loss is a spike"
_TEXT = """\
{comment}
#
# The data file has the step's graph, its variables (variable_*) and the rows (batch_*), which the graph repeats to
# fill its batch. This script fails for as long as the step does.
from pathlib import Path

import numpy as np
import tensorflow as tf

data = dict(np.load(Path(__file__).with_suffix(".npz")))
graph = tf.compat.v1.GraphDef.FromString(data.pop("graph").tobytes())
names = data.pop("results").tolist()
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.graph_util.import_graph_def(graph, name="")
    feed = {{f"{{name}}:0": value for name, value in data.items()}}
    results = dict(zip(names, session.run([f"result_{{at}}:0" for at in range(len(names))], feed)))

print("loss:", results.get("loss"))
bad = [name for name, value in results.items() if not np.isfinite(value).all()]
assert not bad, f"{not_finite}: {{', '.join(bad)}}"
"""
_SPIKE = 'assert results["loss"] <= {limit!r}, "{spike}"\n'


class _Graph:
    """Has a placeholder for each array of the data file."""

    def __init__(self) -> None:
        self.graph = tf.Graph()
        self.data = dict[str, Any]()

    def given(self, kind: str, tensor: TfTensor) -> TfTensor:
        name = f"{kind}_{sum(each.startswith(kind) for each in self.data)}"
        is_plain = tensor.dtype not in (tf.string, tf.variant) and np.dtype(tensor.dtype.as_numpy_dtype).isbuiltin == 1
        # NumPy's files have no bfloat16, and drop the zeros at the end of a string.
        array = tensor.numpy() if is_plain else np.frombuffer(tf.io.serialize_tensor(tensor).numpy(), np.uint8)
        self.data[name] = array
        with self.graph.as_default():
            placeholder = tf.compat.v1.placeholder(array.dtype, array.shape, name)
            if is_plain:
                return placeholder
            every_byte = tf.constant([bytes([value]) for value in range(256)])
            encoded = tf.strings.reduce_join(tf.gather(every_byte, tf.cast(placeholder, tf.int32)))
            return tf.io.parse_tensor(encoded, tensor.dtype)


class _Standalone(_Graph):
    def __init__(self, saved: SavedStep, shrunk: Shrunk) -> None:
        super().__init__()
        self._step = saved.step
        self._nodes = dict[int, TfTensor]()
        self._ready: list[Any] = []
        for at, column in enumerate(shrunk.rows.columns if shrunk.kept else ()):
            rows = self.given("batch", shrunk.rows.picked(at, shrunk.kept))
            with self.graph.as_default():
                filled = tf.gather(rows, np.arange(shrunk.rows.count) % len(shrunk.kept))
                self._nodes.update(zip(map(id, column), tf.split(filled, [len(each) for each in column]), strict=True))
        self._in_batch = set(map(id, saved.step.batch))

    def _node(self, tensor: TfTensor) -> TfTensor:
        if id(tensor) not in self._nodes:
            if kernels.is_handle(tensor):
                self._nodes[id(tensor)] = self._variable(tensor)
            else:
                self._nodes[id(tensor)] = self.given("batch" if id(tensor) in self._in_batch else "constant", tensor)
        return self._nodes[id(tensor)]

    def _variable(self, handle: TfTensor) -> TfTensor:
        value = self._step.state.values.get(id(handle), (None, tf.constant(0)))[1]
        first = self.given("variable", value)
        with self.graph.as_default():
            own = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=f"v{len(self._nodes)}")
            self._ready.append(tf.raw_ops.AssignVariableOp(resource=own, value=first))
        return own

    def _fill(self, taps: Taps) -> None:
        for path, table in taps.tables.items():
            entries = [entry and list(map(self._node, entry)) for entry in self._step.fed[path]]
            with self.graph.as_default():
                self._ready += table.ops_that_fill(entries)

    def build(self, trained: Sequence[TfTensor]) -> dict[str, Any]:
        step = self._step
        taps = Taps.holding(step.top, step.fed)
        copy = tapped_copies.ReadingCopy(step.top, taps, with_loss=True)
        given = list(map(self._node, step.inputs))
        library = saving.library_with(copy.name)
        dtypes = [tf.as_dtype(output.type) for output in library.function[0].signature.output_arg]
        self._fill(taps)
        watched = [each for each in trained if variables.is_finite(step.state.values[id(each)][1])]
        with self.graph.as_default():
            with tf.control_dependencies(self._ready):
                call = runtime_functions.call_in_graph(copy.name, given, dtypes)
            results = {"loss": call.outputs[-1]} if copy.gives_loss else {}
            if not step.writes_to(trained) or not copy.gives_loss:
                floats = [output for output in call.outputs if output.dtype.is_floating]
                results |= {f"result {at}": each for at, each in enumerate(floats)}
            with tf.control_dependencies([call]):
                for at, handle in enumerate(watched):
                    name = variables.name_of(handle)
                    dtype = kernels.variable_dtype(handle)
                    read = tf.raw_ops.ReadVariableOp(resource=self._nodes[id(handle)], dtype=dtype)
                    results[f"{name} {at}" if name in results else name] = read
            for at, result in enumerate(results.values()):
                tf.identity(result if result.dtype.is_complex else tf.cast(result, tf.float64), f"result_{at}")
        graph = self.graph.as_graph_def()
        graph.library.CopyFrom(library)
        return {**self.data, "graph": np.frombuffer(graph.SerializeToString(), np.uint8), "results": list(results)}


def write(folder: Path, saved: SavedStep, shrunk: Shrunk, about: Sequence[str]) -> Path:
    """`about` are the lines of its opening comment."""
    data = _Standalone(saved, shrunk).build(saved.checked)
    spike = saved.index.fault.spike
    comment = "\n".join(f"# {notices.printable(line)}".rstrip() for line in ["Reproduces this fault:", "", *about])
    text = _TEXT.format(comment=comment, not_finite=NOT_FINITE)
    if spike is not None:
        text += _SPIKE.format(limit=float(spike.factor * spike.level), spike=SPIKE)
    with folders.writing(folder / DATA) as partial, partial.open("wb") as file:
        np.savez(file, **data)
    with folders.writing(folder / SCRIPT) as partial:
        partial.write_text(text, encoding="utf-8")
    return folder / SCRIPT
