"""How the check runs the stages that start a pipeline."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from time import perf_counter

import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, calls, datasets
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import TEXT, Stream
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.feeds import Stuck
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.readers import Reader
from eagerdbg.data_mode.check.shape import Node
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.origins import Ids, Lookup, Origin, Unknown, as_ids
from eagerdbg.data_mode.compiled.rules import RULES
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.sources import Generator, Item
from eagerdbg.data_mode.stages import starts
from eagerdbg.data_mode.stages.stage import blame_of
from eagerdbg.trace import tags


class _Tagged(Origin):
    """The id is the tag."""

    width = 1

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return bytes(ids[0])


def in_memory(kit: Instruments, node: Node, context: Context) -> Carried:
    carried = RULES[context.call.kind](context)
    if node.is_inner and not node.is_endless:
        return carried
    return dataclasses.replace(carried, stream=kit.feeds.gated(carried.stream))


def reader(kit: Instruments, node: Node, context: Context) -> Carried:
    stage, use = kit.stage(node), kit.uses[node]

    def failed(error: Exception, index: int, tag: bytes) -> None:
        kit.problems.element(use.fault, stage, messages.first_line(error), index, tags.sources(tag))

    files = Reader(context.call, context.plain.specs, use.reads_ahead, failed)
    kit.counts[node], kit.clocks[node] = lambda: files.count, lambda: files.seconds
    return files.carried(kit.feeds)


def _noting_errors(kit: Instruments, node: Node, items: Iterator[Item], blame: Callable[..., None]) -> Iterator[Item]:
    """`blame(error, position)` is for an error that does not name its element. One that never goes away ends them."""
    stuck, started = Stuck(), perf_counter()
    for position, item in enumerate(items):
        kit.python_seconds[node] += perf_counter() - started
        is_named = isinstance(item, Exception) and blame_of(item) is not None
        # Debug mode always moves on from an element that it names. A generator may not.
        if stuck.after(item) and (not is_named or node.kind is Kind.from_generator):
            kit.has_stuck_source = True
            return
        if isinstance(item, Exception) and is_named:
            kit.problems.failed(kit.uses[node].fault, item, kit.stage(node))
        elif isinstance(item, Exception) and not stuck.repeats:
            blame(item, position)
        yield item
        started = perf_counter()


def generator(kit: Instruments, node: Node, context: Context) -> Carried:
    stage, use, built, specs = kit.stage(node), kit.uses[node], kit.built(node), context.plain.specs
    outer = context.carrier.outer

    def blame(outer_ids: Tensors, error: Exception, position: int) -> None:
        around = outer.origin.tag(as_ids(outer_ids), Lookup()) if outer else tags.NONE
        tag = tags.join([around, tags.source("position", position, label=starts.label(stage))])
        kit.problems.element(use.fault, stage, messages.first_line(error), position, tags.sources(tag))

    def through_tensorflow(values: Tensors) -> Iterator[Item]:
        items = feeds.pulled(Stream(values[0], specs).open())
        return _noting_errors(kit, node, items, functools.partial(blame, values[1:]))

    if built is None:
        arguments = [context.plain.variant, *context.carrier.outer_ids]
        fed = kit.feeds.of_elements(through_tensorflow, arguments, specs, use.reads_ahead)
        return RULES[context.call.kind](dataclasses.replace(context, plain=fed))
    python = Generator(stage, built.built)

    def directly(values: Tensors) -> Iterator[Item]:
        return _noting_errors(kit, node, python.start(values), functools.partial(blame, []))

    return Carried(kit.feeds.of_elements(directly, python.arguments, (*specs, TEXT), use.reads_ahead), _Tagged())


def _damaged_shards(folder: str, error: Exception) -> list[str]:
    """The shards of a saved dataset are TFRecord files, whose reader gives the same error if it is about a record."""
    found = tf.io.gfile.walk(folder)
    shards = sorted(os.path.join(root, name) for root, _, names in found for name in names if name.endswith("snapshot"))

    def is_damaged(shard: str, compression: str) -> bool:
        records = tf.raw_ops.TFRecordDataset(filenames=shard, compression_type=compression, buffer_size=1 << 18)
        items = feeds.pulled(Stream(records, (TEXT,)).batch(64).open())
        first = next((item for item in items if isinstance(item, Exception)), None)
        return first is not None and messages.text_of(first).partition(": ")[0] in messages.text_of(error)

    if len(shards) == 1:
        return shards
    return [shard for shard in shards if is_damaged(shard, "") or is_damaged(shard, "GZIP")]


def whole(kit: Instruments, node: Node) -> Carried:
    """For a stage that can only be run with all that is before it, as debug mode runs it."""
    stream, debug = Stream(node.variant, calls.specs_of(node.variant)), kit.debug_of(node)
    stage, fault, folder = kit.stage(node), kit.uses[node].fault, datasets.folder_loaded(node.variant)

    if debug is not None and debug.inputs:
        notices.notice(
            f"{stage} does not pass ids on, so the stages before it are checked in debug mode, which is slow"
        )

    def blame(error: Exception, position: int) -> None:
        shards = _damaged_shards(folder, error) or [folder] if folder else []
        for shard in shards:
            sources = tags.sources(tags.source("file", file=os.fsencode(shard)))
            kit.problems.element(fault, stage, messages.first_line(error), None, sources)
        if not shards:
            kit.problems.failed(fault, error, stage, position)

    def start(_: Tensors) -> Iterator[Item]:
        pull = stream.open()
        if debug is not None and debug.inputs:
            pull = functools.partial(lambda plain: dispatch.Pull(debug.stages).run(plain, hand_off=True), pull)
        return _noting_errors(kit, node, feeds.pulled(pull), blame)

    fed = kit.feeds.of_elements(start, [], stream.specs, kit.uses[node].reads_ahead)
    why = f"{stage.name} does not pass sources on"
    if debug is None or (not debug.inputs and debug.stage.method == "dataset"):
        why = "from a dataset that the checked function did not build"
    return Carried(fed, Unknown(why))
