"""Finds the faults that lie in the order of a pipeline's stages."""

import itertools
from collections.abc import Iterator, Sequence

from eagerdbg._tf.data.builders import Kind
from eagerdbg.data_mode.check import shape
from eagerdbg.data_mode.check.built_stages import BuiltStage
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.shape import Node
from eagerdbg.data_mode.eager.findings import Fault
from eagerdbg.trace import zips

#: After these, a fixed order is what keeps a split apart or a pair together.
_NEED_FIXED_ORDER = Kind.take, Kind.skip, Kind.shard, Kind.zip


def _shuffles(node: Node) -> list[Node]:
    """In or before a stage."""
    shuffles = (each for each in node.upstream if each.kind is Kind.shuffle and not each.is_inner)
    return [each for each in shuffles if each.known("buffer_size") != 1 and each.size not in (0, 1)]


def _after(node: Node, last: Node) -> list[Node]:
    return [each for each in last.upstream if each is not node and node in each.upstream]


def _reshuffles(shuffle: Node, last: Node) -> bool:
    is_cached = any(each.kind is Kind.cache and not each.is_endless for each in _after(shuffle, last))
    return shuffle.known("reshuffle_each_iteration") is not False and not is_cached


def _endless_caches(kit: Instruments, last: Node) -> None:
    for node in last.upstream:
        if node.kind is Kind.cache and node.is_endless:
            message = "its input never ends, so it grows until memory or the disk is full, and is never read."
            kit.problems.issue(Fault.ENDLESS_CACHE, kit.stage(node), message)


def _frozen_shuffles(kit: Instruments, last: Node) -> None:
    if any(_reshuffles(each, last) for each in _shuffles(last)):
        return
    for shuffle in _shuffles(last):
        built, after = kit.built(shuffle), _after(shuffle, last)
        if not (built and built.is_users) or any(each.kind in _NEED_FIXED_ORDER for each in after):
            continue
        if cache := next((each for each in after if each.kind is Kind.cache), None):
            message = f"keeps the first order of the shuffle at line {built.stage.place[1]}, so every epoch has it."
            kit.problems.issue(Fault.FROZEN_SHUFFLE, kit.stage(cache), message)
        else:
            message = "has reshuffle_each_iteration=False, so every epoch has the same order."
            kit.problems.issue(Fault.FROZEN_SHUFFLE, built.stage, message, "likely")


def _order(node: Node) -> list[object]:
    """Equal for two datasets that are shuffled alike."""
    found: list[object] = []
    for each in _shuffles(node):
        seeds = int(each.known("seed")), int(each.known("seed2"))
        found.append((seeds if any(seeds) else each, each.known("buffer_size"), each.known("reshuffle_each_iteration")))
    return found


def _as_input(node: Node, kit: Instruments) -> zips.Input:
    roots = [each for each in node.upstream if not each.feeders and not each.is_inner]
    spec = built.built.dataset.element_spec if (built := kit.built(node)) else None
    is_endless = any(each.is_endless for each in roots)
    return zips.Input({each: each.size for each in roots}, is_endless, spec, isinstance(spec, tuple | dict))


def _zips_out_of_step(kit: Instruments, last: Node) -> None:
    for node in (each for each in last.upstream if each.kind is Kind.zip and not each.is_inner):
        for first, second in itertools.combinations(node.inputs, 2):
            shared = [each for each in _shuffles(first) if each in second.upstream and _reshuffles(each, first)]
            is_apart = shared or _order(first) != _order(second)
            if not is_apart or not zips.may_be_a_pair(_as_input(first, kit), _as_input(second, kit)):
                continue
            lines = sorted({kit.stage(each).place[1] for each in _shuffles(first) + _shuffles(second)})
            how = "each reads the shuffle in an order of its own" if shared else "they are shuffled apart"
            message = f"its inputs do not stay in pairs: {how} (line {', '.join(map(str, lines))})."
            kit.problems.issue(Fault.ZIP_OUT_OF_STEP, kit.stage(node), message, "likely")


def _splits(built: Sequence[BuiltStage]) -> Iterator[tuple[BuiltStage, BuiltStage]]:
    takes, skips = ([each for each in built if each.built.kind is kind] for kind in (Kind.take, Kind.skip))
    return ((take, skip) for take in takes for skip in skips if take.debug.inputs == skip.debug.inputs)


def _split_leaks(kit: Instruments, last: Node, built: Sequence[BuiltStage]) -> None:
    for take, skip in _splits(built):
        part = kit.node_of(take.debug.plain) or kit.node_of(skip.debug.plain)
        if part is None or part.inputs[0].is_endless:
            continue
        taken, skipped = (shape.read(each.debug.plain).known("count") for each in (take, skip))
        for shuffle in _shuffles(part):
            if _reshuffles(shuffle, part.inputs[0]) and taken and skipped and 0 < taken <= skipped:
                message = (
                    f"gives another order in each pass, so the take at line {take.stage.place[1]} and the skip at "
                    f"line {skip.stage.place[1]} draw from the same elements."
                )
                kit.problems.issue(Fault.SPLIT_LEAK, kit.stage(shuffle), message)


def check(kit: Instruments, last: Node, built: Sequence[BuiltStage]) -> None:
    """`built` has every stage that the program built, also those of other pipelines."""
    _endless_caches(kit, last)
    _frozen_shuffles(kit, last)
    _zips_out_of_step(kit, last)
    _split_leaks(kit, last, built)
