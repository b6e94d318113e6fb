"""Writes a faulty step, with all that running it needs."""

import linecache
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames
from eagerdbg._tf.ops import kernels, pause, tensors
from eagerdbg._tf.ops.tracing import TracedPass
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import matching, saved, sources
from eagerdbg.errors import TraceError
from eagerdbg.experiment import trial
from eagerdbg.graphs import saving
from eagerdbg.graphs import schedule as schedules
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.replay import archive, index, sites
from eagerdbg.trace import events, loader, query
from eagerdbg.training import variables
from eagerdbg.training.variables import Health

_NO_PIPELINE = "the batch came from no tf.data pipeline that the guard could follow"


def _tensor_names(schedule: Schedule) -> dict[int, str]:
    """By slot, as a function that has no graph beside it knows them."""
    names = dict(enumerate(argument.name for argument in schedule.function.definition.signature.input_arg))
    for node in schedule.body.nodes:
        names |= {slot: f"{node.definition.name}:{at}" for at, slot in enumerate(node.outputs)}
    return names


def _is_dataset(tensor: TfTensor) -> bool:
    is_one_variant = tensor.dtype == tf.variant and not tensor.shape.rank
    return is_one_variant and trial.error_of(lambda: tf.raw_ops.DatasetCardinality(input_dataset=tensor)) is None


class _Writer:
    def __init__(self, step: ReplayableStep, health: Health, blobs: archive.Blobs) -> None:
        self._step = step
        self._health = health
        self._blobs = blobs
        self.tensors: list[index.SavedTensor] = []
        self._numbers: dict[int, int] = {}
        self.stacks: dict[tuple[index.StackEntry, ...], int] = {}
        self._positions = {id(each): at for at, each in enumerate(step.inputs)}
        #: By the key of a graph and the name of a node there, that node's name in the definition.
        self._node_names = {
            (called.notes.key, node.name): node.definition.name
            for called in step.schedule.all_called
            for node in called.body.nodes
        }

    def tensor(self, tensor: TfTensor) -> int:
        if id(tensor) not in self._numbers:
            if _is_dataset(tensor):
                raise TraceError("the step is given a dataset, which cannot be saved, so it cannot be replayed")
            if tensor.dtype in (tf.string, tf.variant):
                data = tf.io.serialize_tensor(tensor).numpy()
            else:
                data = np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data
            self._numbers[id(tensor)] = len(self.tensors)
            self.tensors.append(index.SavedTensor(tensor.dtype.name, tensors.shape_of(tensor), self._blobs.add(data)))
        return self._numbers[id(tensor)]

    def stack(self, entries: Iterable[index.StackEntry]) -> int:
        return self.stacks.setdefault(tuple(entries), len(self.stacks))

    def input(self, given: TfTensor) -> index.SavedInput:
        if not kernels.is_handle(given):
            return index.SavedInput(self.tensor(given), None)
        if id(given) not in self._step.state.values:
            return index.SavedInput(None, None)
        value = self._step.state.values[id(given)][1]
        first = self._health.first_value(given)
        variable = index.SavedVariable(
            variables.name_of(given),
            self.tensor(value),
            self._health.is_trained(given),
            tensors.id_of(given),
            None if first is None else self.tensor(first),
        )
        return index.SavedInput(None, variable)

    def _pass(self, schedule: Schedule, traced: TracedPass) -> index.SavedPass:
        names = _tensor_names(schedule)

        def named(given: Sequence[object]) -> list[str | None]:
            return [names.get(-1 if (slot := schedule.slot(each)) is None else slot) for each in given]

        sources = zip(
            named(traced.sources), (self._positions.get(id(source)) for source in traced.sources), strict=True
        )
        nodes = {node: self._node_names.get((schedule.notes.key, node), node) for node in traced.of_outputs}
        of_outputs = [(nodes[node], named(gradients)) for node, gradients in traced.of_outputs.items()]
        return index.SavedPass(named(traced.targets), list(sources), named(traced.gradients), of_outputs)

    def function(self, schedule: Schedule) -> index.SavedFunction:
        notes = schedule.notes
        nodes = []
        for planned in schedule.nodes:
            note = planned.note
            forward = planned.note.forward
            forward = forward and (forward[0], self._node_names.get(forward, forward[1]))
            stack = self.stack(schedules.frames_of(note))
            nodes.append(index.SavedNode(planned.node.definition.name, stack, note.scope, note.backward, forward))
        differentiated = sorted(self._node_names.get((notes.key, name), name) for name in notes.differentiated)
        passes = [self._pass(schedule, backward_pass) for backward_pass in notes.passes]
        return index.SavedFunction(schedule.function.name, notes.key, notes.complete, nodes, differentiated, passes)

    def history(self) -> index.SavedHistory:
        own = self._step.history
        scalars = [(at, self.tensor(each)) for at, each in own.first_scalars.items() if each.dtype != tf.variant]
        return index.SavedHistory(own.function, own.earlier_models, own.changed, scalars, own.fit)

    def sites(self) -> list[index.SavedSite]:
        names = dict(sites.lasting_names(self._step.top))
        found = []
        for path, entries in (self._step.fed | self._step.from_outside).items():
            if not any(kernels.is_handle(each) for entry in entries for each in entry or ()):
                numbers = [entry and list(map(self.tensor, entry)) for entry in entries]
                found.append(index.SavedSite(*names[path], numbers))
        return found


def _batch(shares: Sequence[ReplicaBatch]) -> sources.Batch | sources.Unknown:
    pipelines = [share.pipeline or share.brought_by for share in shares]
    batches = [pipeline for pipeline in pipelines if isinstance(pipeline, sources.Batch)]
    if not batches:
        return sources.Unknown(_NO_PIPELINE)
    return sources.find(tensor for batch in batches for tensor in batch.tensors) if batches[1:] else batches[0]


def source_texts(paths: Iterable[str]) -> list[tuple[str, str]]:
    own = [path for path in dict.fromkeys(paths) if frames.owner_of(path) is frames.Owner.USER]
    return [(path, "".join(linecache.getlines(path))) for path in own]


def save(folder: Path, step: ReplayableStep, shares: Sequence[ReplicaBatch], health: Health) -> None:
    """Beside the step's trace, which has what the guard knew of the fault."""
    trace = loader.open_trace(folder)
    with pause.paused(), archive.writing(folder) as blobs:
        writer = _Writer(step, health, blobs)
        batch = _batch(shares)
        pipeline = batch if isinstance(batch, sources.Unknown) else saved.save(batch)
        flat = [] if isinstance(batch, sources.Unknown) else [share.logged.flat for share in batch.whole_elements()]
        functions = list(map(writer.function, step.schedule.all_called))
        called_from = writer.stack(step.location.stack)
        paths = [file for stack in writer.stacks for file, _, _ in stack]
        layers = query.events(trace, events.LayerCreated)
        paths += [layer.place[0] for layer in layers]
        paths += [file for file, _ in step.history.fit.stack] if step.history.fit else []
        paths += [] if isinstance(pipeline, sources.Unknown) else saved.source_files(pipeline)
        contents = index.Index(
            fault=query.events(trace, events.GuardFault)[0],
            graph=blobs.add(saving.library_with(step.schedule.function.name).SerializeToString()),
            functions=functions,
            stacks=list(writer.stacks),
            called_from=called_from,
            scope=step.location.scope,
            tensors=writer.tensors,
            inputs=list(map(writer.input, step.inputs)),
            arguments=step.arguments,
            replicas=step.replicas,
            counter=step.counter,
            sites=writer.sites(),
            shares=[index.SavedShare(list(map(writer.tensor, share.tensors)), share.tag.decode()) for share in shares],
            pipeline=None if isinstance(pipeline, sources.Unknown) else blobs.put_aside(pipeline),
            no_pipeline=pipeline.why if isinstance(pipeline, sources.Unknown) else None,
            sources=source_texts(paths),
            layers=layers,
            history=writer.history(),
            places=[(position, *place) for position, place in matching.places(step.batch, flat).items()],
            is_named_by_pipeline=not any(share.brought_by for share in shares),
            passes_indices=bool(query.events(trace, events.IndexOutOfRange)),
        )
        blobs.write_index(contents)
