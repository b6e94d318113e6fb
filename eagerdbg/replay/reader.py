"""Reads a saved step, and makes it ready to run."""

import linecache
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.ops import function_defs, kernels, pause, runtime_functions
from eagerdbg._tf.ops.function_defs import FunctionDef
from eagerdbg._tf.ops.node_notes import GraphNotes, NodeNote
from eagerdbg._tf.ops.tracing import TracedPass
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.data_mode.compiled import saved
from eagerdbg.errors import TraceError
from eagerdbg.experiment.rows import row_count
from eagerdbg.graphs import saving, taps
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.guard.step import inputs
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.guard.step.trials import StepTrial
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.replay import archive, sites, stand_ins, trust
from eagerdbg.replay.index import ElementIndex, Index, SavedFunction, SavedTensor
from eagerdbg.trace import schema, tags
from eagerdbg.trace.records import Frame
from eagerdbg.training.variables import Health, Snapshot


@dataclass(frozen=True)
class SavedStep:
    index: Index
    step: ReplayableStep
    #: By their numbers in the index.
    tensors: Sequence[TfTensor]
    pipeline: saved.Data | None

    @property
    def trained(self) -> list[Handle]:
        pairs = zip(self.index.inputs, self.step.inputs, strict=True)
        return [handle for each, handle in pairs if each.variable and each.variable.trained]

    def trial(self, step: ReplayableStep | None = None, trained: Sequence[Handle] = ()) -> StepTrial:
        """Of the saved step, or of another with these weights, for the saved fault."""
        step = step or self.step
        health = Health()
        health.note_trained(trained or self.trained)
        health.note_first_values(step.state)
        return StepTrial(step, health, self.index.fault.spike)

    @property
    def checked(self) -> list[Handle]:
        """The weights, and the other variables that are more than a score."""
        floats = [(handle, value) for handle, value in self.step.state.values.values() if value.dtype.is_floating]
        weights = set(map(id, self.trained))
        return [handle for handle, value in floats if value.shape.rank or id(handle) in weights]

    def named_shares(self) -> list[ReplicaBatch]:
        shares = []
        for share in self.index.shares:
            own = [self.tensors[at] for at in share.tensors]
            shares.append(ReplicaBatch(own, share.tag.encode(), names=inputs.by_position(own)))
        return shares

    def shares(self) -> list[ReplicaBatch]:
        """With the pipeline's functions run on the saved records."""
        own = self.named_shares()
        if self.pipeline is None or not self.index.is_named_by_pipeline:
            return own
        try:
            made = saved.run(self.pipeline)
        except messages.OP_ERRORS:
            return own
        rows = [len(tags.element("", None, batch.tag).rows or ()) for batch in made]
        if rows != [row_count(share.tensors) or 0 for share in own]:
            return own
        return [ReplicaBatch(share.tensors, share.tag, batch) for share, batch in zip(own, made, strict=True)]


@dataclass(frozen=True)
class SavedElement:
    index: ElementIndex
    pipeline: saved.Data


def lend_sources(contents: Index | ElementIndex, patches: Patches) -> None:
    """Whoever asks for a line of the program's files gets it as it was, whatever is on this disk now."""
    for path, text in contents.sources:
        if path in linecache.cache:
            patches.on_undo(linecache.cache.__setitem__, path, linecache.cache[path])
        else:
            patches.on_undo(linecache.cache.pop, path, None)
        linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path


def _tensor(about: SavedTensor, blobs: archive.Blobs) -> TfTensor:
    dtype = tf.as_dtype(about.dtype)
    data = blobs.get(about.blob)
    if dtype == tf.resource:
        raise ValueError("a tensor is the handle of a resource")
    if dtype not in (tf.string, tf.variant):
        return tf.constant(np.frombuffer(data, dtype.as_numpy_dtype).reshape(about.shape))
    try:
        return tf.io.parse_tensor(data, dtype)
    except tf.errors.OpError as error:
        raise ValueError(messages.first_line(error)) from None


def _notes(function: SavedFunction, contents: Index, given: Sequence[TfTensor]) -> GraphNotes:
    nodes = {
        node.name: NodeNote(tuple(contents.stacks[node.stack]), node.scope, node.backward, node.forward)
        for node in function.nodes
    }
    passes = [
        TracedPass(
            backward_pass.targets,
            [name if at is None else given[at] for name, at in backward_pass.sources],
            backward_pass.gradients,
            {node: list(gradients) for node, gradients in backward_pass.of_outputs},
        )
        for backward_pass in function.passes
    ]
    return GraphNotes(function.key, nodes, set(function.differentiated), passes, complete=function.complete)


def _definitions(graph: bytes, trusted: bool) -> Sequence[FunctionDef]:
    library = saving.parse_library(graph)
    if not trusted:
        trust.check_library(library)
    return library.function


def _schedule(contents: Index, graph: bytes, given: Sequence[TfTensor], trusted: bool) -> Schedule:
    definitions = _definitions(graph, trusted)
    known = {definition.signature.name for definition in definitions}
    for definition in definitions:
        if unknown := [name for name in saving.names_called_by(definition) if name not in known]:
            raise TraceError(f"the saved step needs the op {unknown[0]}, which TensorFlow {tf.__version__} lacks")
        if not function_defs.is_function(definition.signature.name):
            raise ValueError(f"a function has the name of the op {definition.signature.name}")
    library = saving.LoadedLibrary(definitions)
    for function in contents.functions:
        library.loaded(function.name).notes = _notes(function, contents, given)
    return Schedule(library.loaded(contents.functions[0].name))


def _pipeline(contents: Index | ElementIndex, blobs: archive.Blobs, trusted: bool) -> saved.Data | None:
    pipeline = contents.pipeline and blobs.put_back(contents.pipeline)
    if pipeline and not trusted:
        trust.check_pipeline(pipeline)
    return pipeline


def _loaded(contents: Index, blobs: archive.Blobs, trusted: bool) -> SavedStep:
    tensors = [_tensor(tensor, blobs) for tensor in contents.tensors]
    given = []
    held = dict[int, Handle]()
    for each in contents.inputs:
        if (variable := each.variable) is not None:
            if variable.order not in held:  # A loop can be given one variable twice.
                held[variable.order] = runtime_functions.named_variable(tensors[variable.value], variable.name)
            given.append(held[variable.order])
        elif each.tensor is not None:
            given.append(tensors[each.tensor])
        else:  # All that was read through it is saved, so any handle will do.
            given.append(kernels.new_variable(tf.constant(0), tf.int32.as_datatype_enum, None))
    schedule = _schedule(contents, blobs.get(contents.graph), given, trusted)
    stand_ins.install(schedule, contents.passes_indices)
    dtypes = [argument.type for argument in schedule.function.definition.signature.input_arg]
    if dtypes != [each.dtype.as_datatype_enum for each in given]:
        raise ValueError("the inputs do not fit the graph")
    stack = tuple(Frame(*entry) for entry in contents.stacks[contents.called_from])
    location = Location(stack, contents.scope, threading.current_thread().name, backward=False)
    state = Snapshot.of(held.values())
    step = ReplayableStep(schedule, given, contents.arguments, state, {}, location, contents.replicas, contents.counter)
    paths = {name: path for path, name in sites.lasting_names(step.top)}
    for site in contents.sites:
        entries = [None if entry is None else [tensors[at] for at in entry] for entry in site.entries]
        step.fed[paths[tuple(site.calls), site.node]] = entries
    for tapped in taps.sites_in(step.top):
        if tapped.planned.effect is not Effect.RANDOM:  # No such node is ever run, whatever the file leaves out.
            step.fed.setdefault(tapped.path, [])
    loaded = SavedStep(contents, step, tensors, _pipeline(contents, blobs, trusted))
    # What does not fit together has to show here, where it is laid to the file.
    for share in loaded.named_shares():
        tags.sources(share.tag)
    if not all(0 <= at < len(given) for at in (*contents.arguments, contents.counter or 0)) or contents.replicas < 1:
        raise ValueError("the step's arguments are none of its inputs")
    return loaded


def _contents(index: dict[str, Any]) -> Index | ElementIndex:
    contents: Index | ElementIndex = schema.reader(ElementIndex if "element" in index else Index)(index)
    return contents


def look_at(folder: Path, trusted: bool) -> tuple[Index | ElementIndex, saved.Data | None]:
    """This runs no op, so a program can still set TensorFlow's devices up afterwards."""
    with archive.reading(folder) as (index, blobs):
        contents = _contents(index)
        if isinstance(contents, Index):
            _definitions(blobs.get(contents.graph), trusted)
        return contents, _pipeline(contents, blobs, trusted)


def load(folder: Path, trusted: bool) -> SavedStep | SavedElement:
    with archive.reading(folder) as (index, blobs), pause.paused():
        contents = _contents(index)
        if isinstance(contents, ElementIndex):
            return SavedElement(contents, _pipeline(contents, blobs, trusted) or {})
        try:
            return _loaded(contents, blobs, trusted)
        except tf.errors.OpError as error:
            raise ValueError(messages.first_line(error)) from None
