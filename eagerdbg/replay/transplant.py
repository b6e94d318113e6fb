"""Puts the saved variables, draws and input into the step of an edited script."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence

import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.data_mode.compiled import matching, sources
from eagerdbg.data_mode.compiled import saved as saved_input
from eagerdbg.data_mode.compiled.feed import StepFeed
from eagerdbg.errors import UsageError
from eagerdbg.graphs import taps
from eagerdbg.graphs.effects import Effect
from eagerdbg.guard.step import array_rows, inputs
from eagerdbg.guard.step.inputs import ReplicaBatch
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.replay.doubts import Doubts
from eagerdbg.replay.index import SavedVariable
from eagerdbg.replay.reader import SavedStep
from eagerdbg.trace import tags
from eagerdbg.trace.events import FaultKind
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot
from eagerdbg.views import summary

#: A step may be tried many times.
_tell = functools.cache(notices.notice)


class CannotTry(Exception):
    """The saved input cannot be brought to the script's step. The message says why."""


def _about(value: TfTensor) -> str:
    return f"{value.dtype.name}{list(value.shape)}"


def _was_edited(saved: SavedStep, variable: SavedVariable, value: TfTensor) -> bool:
    """Whether the script now starts a setting, such as its learning rate, at another value than the real run did."""
    if variable.first is None or variable.trained or not value.dtype.is_floating:
        return False
    return not matching.same(saved.tensors[variable.first].numpy(), value.numpy())


def _was_set_later(saved: SavedStep, variable: SavedVariable) -> bool:
    """Whether the real run gave a setting another value after its start, as a schedule does."""
    if variable.first is None or variable.trained:
        return False
    return not matching.same(saved.tensors[variable.first].numpy(), saved.tensors[variable.value].numpy())


def _may_have_grown(saved: SavedStep) -> bool:
    """A larger table, or one more class, is the fix for an index out of range."""
    return saved.index.fault.how is FaultKind.ERROR or saved.index.passes_indices


def _grown(old: TfTensor, new: TfTensor) -> TfTensor | None:
    """The saved values in the first entries of a variable that is now larger."""
    is_alike = old.dtype == new.dtype and old.shape.rank == new.shape.rank and old.shape != new.shape
    if not is_alike or any(before > now for before, now in zip(old.shape, new.shape, strict=True)):
        return None
    values = new.numpy()
    values[tuple(map(slice, old.shape))] = old.numpy()
    return tf.constant(values)


def with_variables(saved: SavedStep, step: ReplayableStep, trained: Sequence[Handle], doubts: Doubts) -> ReplayableStep:
    """Variables of one name are paired in the order in which they were made."""
    waiting: dict[str, list[SavedVariable]] = collections.defaultdict(list)
    for variable in sorted(
        {given.variable for given in saved.index.inputs if given.variable}, key=lambda each: each.order
    ):
        waiting[variable.name].append(variable)
    weights = set(map(id, trained))
    values = dict(step.state.values)
    misfits: dict[bool, list[str]] = {True: [], False: []}
    for handle, value in sorted(step.state.values.values(), key=lambda each: tensors.id_of(each[0])):
        name = variables.name_of(handle)
        old = waiting[name].pop(0) if waiting[name] else None
        if old is None:
            misfits[id(handle) in weights].append(f"{name} is new")
        elif _may_have_grown(saved) and (grown := _grown(saved.tensors[old.value], value)) is not None:
            values[id(handle)] = handle, grown
        elif _about(saved.tensors[old.value]) != _about(value):
            misfits[id(handle) in weights].append(
                f"{name} is {_about(value)}, and was {_about(saved.tensors[old.value])}"
            )
            doubts.of_a_pass(f"{name} has another shape or dtype, so its saved value is not used")
        elif not variables.is_finite(saved.tensors[old.value]) and (old.trained or not step.writes_to([handle])):
            # No step has put that value there, so it is the script's to mend, as by adapting to sound data.
            if variables.is_finite(value):
                _tell(f"{name} keeps the script's value, as the saved one is not finite")
                doubts.of_no_edit(
                    f"the code is the same, and has not given {name} the value that it had in the real run"
                )
        elif not step.writes_to([handle]) and _was_edited(saved, old, value):
            _tell(f"{name} keeps the script's value, {value.numpy():.6g}, as the real run began with another")
        else:
            values[id(handle)] = handle, saved.tensors[old.value]
            if not step.writes_to([handle]) and _was_set_later(saved, old):
                doubts.saved_value_used(f"{name} has the value that the real run had set by this step")
    gone = [
        f"{each.name} is gone"
        for left in waiting.values()
        for each in left
        if each.trained and "/replica_" not in each.name
    ]
    if misfits[True]:
        raise UsageError(f"the script's weights no longer match the saved ones: {summary.listed(misfits[True] + gone)}")
    unused = [name for name, left in waiting.items() if left and "/replica_" not in name]
    if misfits[False] and unused:
        doubts.of_a_pass(f"the step has new variables, and not the saved state of {summary.listed(unused)}")
    if misfits[False] or gone:
        unmatched = summary.listed(misfits[False] + gone)
        _tell(f"some variables do not match, and the script's own values are used: {unmatched}")
    return dataclasses.replace(step, state=Snapshot(values))


def _draws(step: ReplayableStep) -> Iterator[tuple[tuple[object, ...], list[TfTensor]]]:
    for site in taps.sites_in(step.top):
        for entry in step.fed.get(site.path, ()) if site.planned.effect is Effect.RANDOM else ():
            if entry:
                yield (site.planned.node.type, entry[0].dtype, tensors.shape_of(entry[0])[1:]), entry


def with_draws(saved: SavedStep, step: ReplayableStep, doubts: Doubts) -> ReplayableStep:
    """Random ops of one type and one shape of row are paired in order."""
    waiting = collections.defaultdict(list)
    for kind, entry in _draws(saved.step):
        waiting[kind].append(entry)
    new = {id(own): old for kind, own in _draws(step) if waiting[kind] and (old := waiting[kind].pop(0))}
    if any(waiting.values()) and any(id(own) not in new for _, own in _draws(step)):
        doubts.of_a_pass("the step has other random ops than it had, so they do not draw the saved numbers")
    fed = {path: [new.get(id(entry), entry) for entry in entries] for path, entries in step.fed.items()}
    return dataclasses.replace(step, fed=fed)


@dataclasses.dataclass(frozen=True)
class NewBatch:
    #: In the place of those of the script's own step.
    tensors: list[TfTensor]
    made: Sequence[saved_input.Remade] = ()
    named: Sequence[ReplicaBatch] = ()

    def shares(self, step: ReplayableStep) -> list[ReplicaBatch]:
        remade = []
        for group, batch in zip(step.groups, self.made, strict=False):
            remade.append(ReplicaBatch(group, batch.tag, batch, names=inputs.by_position(group)))
        return remade or list(self.named)


def fits(step: ReplayableStep, batch: Sequence[TfTensor]) -> bool:
    """Whether it was traced for tensors of these shapes. An iterator's spec holds for all that it gives."""
    graph = step.schedule.function.graph
    if any(site.is_pull for site in taps.sites_in(step.top)) or graph is None:
        return True
    pairs = zip(step.arguments, batch, strict=True)
    return all(graph.inputs[at].shape.is_compatible_with(each.shape) for at, each in pairs)


def _with_saved_arguments(
    saved: SavedStep, own: Sequence[TfTensor], given: Sequence[TfTensor], doubts: Doubts
) -> list[TfTensor]:
    """What the pipeline has not replaced was computed by the program, which may have changed it from step to step."""
    old = saved.step.batch
    first = dict(saved.index.history.first_scalars)
    batch = list(given)
    if [each.dtype for each in old] != [each.dtype for each in own]:
        if any(new is own_first for new, own_first in zip(given, own, strict=True)):
            doubts.of_a_pass("the step takes other arguments than it did, so they have the values of its first call")
        return batch
    for at, (new, own_first) in enumerate(zip(given, own, strict=True)):
        was_edited = at in first and not matching.same(*map(matching.array_of, (saved.tensors[first[at]], own_first)))
        if new is own_first and not was_edited and new.dtype != tf.variant:
            batch[at] = old[at]
            if new.shape.rank and saved.pipeline is not None:
                doubts.saved_input_used(f"argument {at} of the step is used as it was saved")
            elif not new.shape.rank and not matching.same(*map(matching.array_of, (old[at], new))):
                doubts.saved_value_used(f"argument {at} of the step has the value that it had in the real run")
    return batch


def _has_saved_shapes(saved: SavedStep, batch: Sequence[TfTensor]) -> bool:
    return [each.shape for each in batch] == [each.shape for each in saved.step.batch]


def _named_as_saved(saved: SavedStep, batch: list[TfTensor]) -> NewBatch:
    """For tensors that take the places of the saved ones, row for row."""
    new = dict(zip(map(id, saved.step.batch), batch, strict=True))
    named = []
    for share in saved.named_shares():
        own = [new.get(id(each), each) for each in share.tensors]
        named.append(ReplicaBatch(own, share.tag, names=inputs.by_position(own)))
    return NewBatch(batch, named=named)


def from_pipeline(saved: SavedStep, step: ReplayableStep, fed: StepFeed, doubts: Doubts) -> list[NewBatch]:
    """What the script's pipeline makes of the saved records."""
    made = fed.inputs()
    if isinstance(made, sources.Unknown):
        raise CannotTry(made.why)
    batches = [NewBatch(_with_saved_arguments(saved, step.batch, new.tensors, doubts), new.batches) for new in made]
    if not saved.index.is_named_by_pipeline and len(batches) == 1 and _has_saved_shapes(saved, batches[0].tensors):
        return [_named_as_saved(saved, batches[0].tensors)]
    return batches


def as_saved(saved: SavedStep, step: ReplayableStep, doubts: Doubts) -> NewBatch:
    """The batch as it reached the saved step."""
    own = step.batch
    old = saved.step.batch
    if [(each.dtype, each.shape.rank) for each in old] != [(each.dtype, each.shape.rank) for each in own]:
        shown = (", ".join(map(_about, each)) for each in (own, old))
        why = f"; and {saved.index.no_pipeline}" if saved.index.no_pipeline else ""
        raise CannotTry("the script's step takes {}, and the saved batch is {}{}".format(*shown, why))
    arguments = _with_saved_arguments(saved, own, own, doubts)
    return _named_as_saved(saved, [a if a.dtype == tf.variant else b for a, b in zip(old, arguments, strict=True)])


def with_present_rows(saved: SavedStep, batch: NewBatch) -> NewBatch:
    """For a saved batch that the program has cut from arrays: with those rows as the arrays have them now."""
    new: dict[int, TfTensor] = {}
    for share in batch.named:
        new |= array_rows.repaired(share.tensors, tags.element("", None, share.tag).rows or ())
    if not new:
        return batch
    _tell("the script's present arrays are used, which differ in the saved rows")
    return _named_as_saved(saved, [new.get(id(each), each) for each in batch.tensors])
