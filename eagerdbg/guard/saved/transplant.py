"""Puts the saved variables, draws and input into the step of an edited script."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from eagerdbg._python import notices
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.data_mode.compiled import feed, matching, sources
from eagerdbg.errors import UsageError
from eagerdbg.guard import taps
from eagerdbg.guard.graph_step import GraphStep
from eagerdbg.guard.inputs import Share
from eagerdbg.guard.saved.index import SavedVariable
from eagerdbg.guard.saved.reader import SavedStep
from eagerdbg.op_callbacks.functions.schedule import Kind
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot

_NAMED = 6


def _listed(texts: Sequence[str]) -> str:
    return "; ".join(texts[:_NAMED]) + (f"; and {len(texts) - _NAMED} more" if texts[_NAMED:] else "")


def _about(value: TfTensor) -> str:
    return f"{value.dtype.name}{list(value.shape)}"


def _was_edited(saved: SavedStep, variable: SavedVariable, value: TfTensor) -> bool:
    """Whether the script now starts a setting, such as its learning rate, at another value than the real run did."""
    if variable.first is None or variable.trained or not value.dtype.is_floating:
        return False
    return not matching.same(saved.tensors[variable.first].numpy(), value.numpy())


def with_variables(saved: SavedStep, step: GraphStep, trained: Sequence[Handle]) -> GraphStep:
    """Variables of one name are paired in the order in which they were made."""
    waiting: dict[str, list[SavedVariable]] = collections.defaultdict(list)
    for variable in sorted(
        {each.variable for each in saved.index.inputs if each.variable}, key=lambda each: each.order
    ):
        waiting[variable.name].append(variable)
    weights, values = set(map(id, trained)), dict(step.state.values)
    misfits: dict[bool, list[str]] = {True: [], False: []}
    for handle, value in sorted(step.state.values.values(), key=lambda each: tensors.id_of(each[0])):
        name = variables.name_of(handle)
        old = waiting[name].pop(0) if waiting[name] else None
        if old is None:
            misfits[id(handle) in weights].append(f"{name} is new")
        elif _about(saved.tensors[old.value]) != _about(value):
            misfits[id(handle) in weights].append(
                f"{name} is {_about(value)}, and was {_about(saved.tensors[old.value])}"
            )
        elif not step.writes_to([handle]) and _was_edited(saved, old, value):
            notices.notice(f"{name} keeps the script's value, {value.numpy():.6g}, as the real run began with another")
        else:
            values[id(handle)] = handle, saved.tensors[old.value]
    gone = [
        f"{each.name} is gone"
        for left in waiting.values()
        for each in left
        if each.trained and "/replica_" not in each.name
    ]
    if misfits[True]:
        raise UsageError(f"the script's weights no longer match the saved ones: {_listed(misfits[True] + gone)}")
    if misfits[False] or gone:
        notices.notice(
            f"some variables do not match, and the script's own values are used: {_listed(misfits[False] + gone)}"
        )
    return dataclasses.replace(step, state=Snapshot(values))


def _draws(step: GraphStep) -> Iterator[tuple[tuple[object, ...], list[TfTensor]]]:
    for site in taps.sites_in(step.top):
        for entry in step.fed.get(site.path, ()) if site.step.kind is Kind.RANDOM else ():
            if entry:
                yield (site.step.node.type, entry[0].dtype, tensors.shape_of(entry[0])[1:]), entry


def with_draws(saved: SavedStep, step: GraphStep) -> GraphStep:
    """Random ops of one type and one shape of row are paired in order."""
    waiting = collections.defaultdict(list)
    for kind, entry in _draws(saved.step):
        waiting[kind].append(entry)
    new = {id(own): old for kind, own in _draws(step) if waiting[kind] and (old := waiting[kind].pop(0))}
    if any(waiting.values()):
        notices.notice("the step no longer has all its random ops, so a fault that needs their draws may not show")
    fed = {path: [new.get(id(entry), entry) for entry in entries] for path, entries in step.fed.items()}
    return dataclasses.replace(step, fed=fed)


def _with_batch(step: GraphStep, batch: Sequence[TfTensor]) -> GraphStep:
    return step.with_tensors(dict(zip(map(id, step.batch), batch, strict=True)))


def _as_it_was(saved: SavedStep, step: GraphStep, why: str) -> tuple[GraphStep, list[Share]]:
    old, new = saved.step.batch, step.batch
    if [(each.dtype, each.shape.rank) for each in old] != [(each.dtype, each.shape.rank) for each in new]:
        shown = (", ".join(map(_about, each)) for each in (new, old))
        raise UsageError("the script's step takes {}, and the saved batch is {}; and {}".format(*shown, why))
    notices.notice(f"the batch is used as it reached the step, so a fix before the step does not count: {why}")
    return _with_batch(step, old), saved.named_shares()


def with_input(saved: SavedStep, step: GraphStep, fed: feed.Feed | None) -> list[tuple[GraphStep, list[Share]]]:
    """One step for each batch that the script's pipeline makes of the saved records."""
    if fed is None:
        return [_as_it_was(saved, step, saved.index.no_pipeline or "")]
    made = fed.inputs(step.batch)
    if isinstance(made, sources.Unknown):
        raise UsageError(made.why)
    steps = [_with_batch(step, each.tensors) for each in made]
    return [
        (own, [Share(group, batch.tag, batch) for group, batch in zip(own.groups, each.batches, strict=False)])
        for own, each in zip(steps, made, strict=True)
    ]
