"""Holds ops in memory with their tensors, to run them again on other values or to give them to a trace."""

import dataclasses
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

from eagerdbg._tf.ops import function_defs, kernels, tensors
from eagerdbg._tf.ops.attrs import by_name, flat_attrs
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs import signatures
from eagerdbg.graphs.effects import Effect
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import ExecutedOp, Tracked
from eagerdbg.op_callbacks.origins import Origins
from eagerdbg.trace.events import Mismatch
from eagerdbg.trace.settings import Functions

#: The starts of the types of the ops that give a dataset's element.
PULLS = "IteratorGetNext", "OptionalGetValue"
_RUN_AGAIN = Effect.PURE, Effect.PASSES_ON, Effect.READS_VARIABLE


@dataclasses.dataclass(frozen=True)
class _Told:
    """Something other than an op that the stream told of."""

    tell: Callable[..., None]
    arguments: tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class BackwardPass:
    targets: Sequence[TfTensor]
    sources: Sequence[TfTensor]
    gradients: Sequence[TfTensor]

    @property
    def weights(self) -> list[TfTensor]:
        """The handles of the variables among its sources."""
        return [
            source for source in self.sources if isinstance(source, tensors.EagerTensor) and kernels.is_handle(source)
        ]


def run_again(op: ExecutedOp, changes: Mapping[int, TfTensor]) -> Sequence[TfTensor] | None:
    """Its outputs, with other tensors for some of its inputs, by their `id`. None if it cannot run a second time."""
    effect = None if op.attrs is None or function_defs.is_function(op.type) else signatures.effect_of(op.type)
    if effect is Effect.RANDOM:
        return op.outputs
    if effect not in _RUN_AGAIN:
        return None
    # Eager code gives None for an attribute that has its default.
    given = {name: value for name, value in by_name(op.attrs).items() if value is not None}
    inputs = [changes.get(id(tensor), tensor) for tensor in op.inputs]
    return kernels.run(op.type, inputs, flat_attrs(given), len(op.outputs))


class Journal(stream.Listener):
    listening = True
    functions = Functions.TRACED

    def __init__(self) -> None:
        self.entries: list[ExecutedOp | _Told] = []
        self.passes: list[BackwardPass] = []
        # A function's results are other objects than those of its last ops, but they take over their notes.
        self._origins = Origins()
        self._producers: dict[int, tuple[ExecutedOp, TfTensor]] = {}

    def close(self) -> None:
        self.keep_last(0)
        self._origins.close()

    def keep_last(self, count: int) -> None:
        del self.entries[: max(len(self.entries) - count, 0)]
        self.passes = []
        self._producers = {tensors.id_of(output): (op, output) for op in self.ops for output in op.outputs}

    @property
    def ops(self) -> Iterator[ExecutedOp]:
        return (entry for entry in self.entries if isinstance(entry, ExecutedOp))

    def _made(self, tensor: object) -> tuple[ExecutedOp, TfTensor] | None:
        note: Any = self._origins.of(tensor)
        return None if note is None else self._producers.get(note[1])

    def producer(self, tensor: TfTensor) -> ExecutedOp | None:
        made = self._made(tensor)
        return made and made[0]

    def upstream(self, results: Sequence[TfTensor]) -> list[ExecutedOp]:
        """The ops that these tensors are computed from, as far back as to an iterator."""
        pending = list(results)
        found = dict[int, ExecutedOp]()
        for tensor in pending:
            if (op := self.producer(tensor)) is not None and id(op) not in found:
                found[id(op)] = op
                pending += () if op.type.startswith(PULLS) else op.inputs
        return list(found.values())

    def as_made(self, value: Any) -> Any:
        """The very tensor that an op gave, or a list of them."""
        if type(value) in (list, tuple):
            return [self.as_made(each) for each in value]
        made = self._made(value)
        return value if made is None else made[1]

    def on_op(self, op: ExecutedOp) -> None:
        # The program gets the very list of outputs, and may change it.
        op = dataclasses.replace(op, inputs=self.as_made(list(op.inputs)), outputs=tuple(op.outputs))
        self.entries.append(op)
        for tensor in op.outputs:
            tensor.__dict__[self._origins.key] = self._origins.epoch, tensors.id_of(tensor)
            self._producers[tensors.id_of(tensor)] = op, tensor

    def on_mismatch(self, event: Mismatch, op: Tracked, call: Tracked) -> None:
        self.entries.append(_Told(stream.mismatch, (event, op, call)))

    def on_output_gradients(self, forward: Tracked, gradients: Sequence[TfTensor]) -> None:
        self.entries.append(_Told(stream.output_gradients, (forward, self.as_made(list(gradients)))))

    def on_backward_pass(
        self, targets: Sequence[TfTensor], sources: Sequence[TfTensor], gradients: Sequence[TfTensor]
    ) -> None:
        arguments = tuple(self.as_made(list(each)) for each in (targets, sources, gradients))
        self.entries.append(_Told(stream.backward_pass, arguments))
        self.passes.append(BackwardPass(*arguments))

    def computed_again(self, results: Sequence[TfTensor], changes: Mapping[int, TfTensor]) -> list[TfTensor] | None:
        """Some of its tensors, if others are changed. None if an op on the way cannot be run a second time.

        What Python has decided or computed stays as it was, and so do the random draws.
        """
        values = dict(changes)
        needed = set(map(id, self.upstream(results)))
        for op in self.ops:
            if id(op) not in needed or values.keys().isdisjoint(map(id, op.inputs)):
                continue
            if (outputs := run_again(op, values)) is None:
                return None
            values.update(zip(map(id, op.outputs), outputs, strict=True))
        return [values.get(id(result), result) for result in results]

    def play(self, without: Container[int]) -> None:
        """Tell the stream's listeners all of it, but for the ops with these identities."""
        for entry in list(self.entries):
            if isinstance(entry, _Told):
                entry.tell(*entry.arguments)
            elif id(entry) not in without:
                stream.publish(entry)
