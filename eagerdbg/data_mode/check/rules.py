"""Builds the pipeline that a check runs: the program's, with ids and instruments."""

import dataclasses
from collections.abc import Callable, Iterator

import tensorflow as tf

from eagerdbg._tf.data import Tensors, calls
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import NUMBER, Stream
from eagerdbg._tf.data.tallies import Tally
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check import batch_rules, feeds, function_rules, non_finite, plan, source_rules
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.shape import OPENING, Node
from eagerdbg.data_mode.compiled.carried import Carried, mapped
from eagerdbg.data_mode.compiled.carrier import Carrier, Context
from eagerdbg.data_mode.compiled.origins import Lookup, Unknown, as_ids
from eagerdbg.data_mode.compiled.rules import RULES
from eagerdbg.data_mode.eager.findings import Fault
from eagerdbg.data_mode.eager.sources import Item
from eagerdbg.data_mode.stages.kinds import PASSAGES, Passage
from eagerdbg.trace import tags

#: In a single pass, the datasets take turns after this many choices, so that each comes to its end.
_CHOICES = 10_000
_PREFETCHED = 2
_READERS = [kind for kind, passage in PASSAGES.items() if passage is Passage.READS_RECORDS]
_IN_MEMORY = Kind.range, Kind.random, Kind.counter, Kind.from_list, Kind.from_tensors, Kind.from_tensor_slices
#: They give as many elements as they get.
_KEEP_COUNT = Kind.shuffle, Kind.prefetch, Kind.with_options, Kind.ignore_errors, Kind.assert_cardinality
#: Besides sources and functions, the stages in which a float can appear.
_MAKE_VALUES = *OPENING, Kind.group_by_window, Kind.padded_batch, Kind.cache


def _as_it_is(kit: Instruments, node: Node, context: Context) -> Carried:
    return RULES[context.call.kind](context)


def _left_out(kit: Instruments, node: Node, context: Context) -> Carried:
    return context.inputs[0]


def _with(carried: Carried, stream: Stream) -> Carried:
    return dataclasses.replace(carried, stream=stream)


def _unless_once(kit: Instruments, node: Node, context: Context) -> Carried:
    """What an endless pipeline skips in its first pass, it gives in the next."""
    return _left_out(kit, node, context) if kit.uses[node].once else _as_it_is(kit, node, context)


def _repeat(kit: Instruments, node: Node, context: Context) -> Carried:
    if kit.uses[node].once or not node.repeats_for_ever:
        return _unless_once(kit, node, context)
    (given,) = context.inputs

    def goes_on() -> bool:
        kit.repeating.add(node)
        return True

    return _with(given, kit.feeds.then_for_ever(given.stream, goes_on))


def _zip(kit: Instruments, node: Node, context: Context) -> Carried:
    """Of the inputs that make one pass, those that finish early go round again until the last has."""
    unfinished = {at for at, each in enumerate(node.inputs) if kit.uses[each].once}

    def waiting_for_others(at: int, given: Carried) -> Carried:
        def goes_on() -> bool:
            unfinished.discard(at)
            return bool(unfinished)

        return _with(given, kit.feeds.then_for_ever(given.stream, goes_on)) if at in unfinished else given

    if len(unfinished) > 1 and len({kit.size_of_pass(node.inputs[at]) or object() for at in unfinished}) > 1:
        inputs = [waiting_for_others(at, given) for at, given in enumerate(context.inputs)]
        context = dataclasses.replace(context, inputs=inputs)
    return _as_it_is(kit, node, context)


def _concatenate(kit: Instruments, node: Node, context: Context) -> Carried:
    first, second = context.inputs
    if node.inputs[0].is_endless:
        context = dataclasses.replace(context, inputs=[first, _with(second, second.stream.take(0))])
    return _as_it_is(kit, node, context)


def _choose(kit: Instruments, node: Node, context: Context) -> Carried:
    if kit.uses[node].once:
        selector, *data = context.inputs
        turns = kit.feeds.gated(Stream.count(len(data)).repeat())
        choices = selector.without_ids("").stream.take(_CHOICES).concatenate(turns, (NUMBER,))
        call = context.call.changed(stop_on_empty_dataset=False)
        context = dataclasses.replace(context, call=call, inputs=[Carried(choices, Unknown("")), *data])
    return _as_it_is(kit, node, context)


def _shuffle(kit: Instruments, node: Node, context: Context) -> Carried:
    if kit.uses[node].once and node.known("count") is not None:
        context = dataclasses.replace(context, call=context.call.changed(count=tf.constant(1, tf.int64)))
    shuffled = _as_it_is(kit, node, context)
    return _with(shuffled, shuffled.stream.with_clean_errors())


def _window(kit: Instruments, node: Node, context: Context) -> Carried:
    """An endless pipeline has no short window. Those that end our single pass reach into the start of the next."""
    if kit.uses[node].once:
        (given,), call = context.inputs, context.call
        reach = (tf.cast(call["size"], tf.int64) - 1) * call["stride"]
        stream = given.stream.concatenate(given.stream.take(reach), given.stream.specs)
        call = call.changed(drop_remainder=tf.constant(True))
        context = dataclasses.replace(context, call=call, inputs=[_with(given, stream)])
    windows = _as_it_is(kit, node, context)
    return _with(windows, windows.stream.with_clean_last_error())


def _prefetch(kit: Instruments, node: Node, context: Context) -> Carried:
    """Only batches are worth another thread."""
    if not kit.uses[node].reads_ahead or not context.inputs[0].origin.rows:
        return _left_out(kit, node, context)
    call = context.call.changed(buffer_size=tf.constant(_PREFETCHED, tf.int64), slack_period=0)
    return _as_it_is(kit, node, dataclasses.replace(context, call=call))


def _cache(kit: Instruments, node: Node, context: Context) -> Carried:
    """A check writes no cache file, and fills no cache that it will not read."""
    is_read = kit.uses[node].repeated and not node.known("filename") and not node.is_endless
    return (_as_it_is if is_read or plan.reads_cache_file(node) else _left_out)(kit, node, context)


def _ignore_errors(kit: Instruments, node: Node, context: Context) -> Carried:
    (given,), stage = context.inputs, kit.stage(node)
    if not plan.has_unwatched_errors(node.inputs[0]):
        return _with(given, given.stream.ignore_errors())

    def start(values: Tensors) -> Iterator[Item]:
        items = feeds.pulled(Stream(values[0], given.stream.specs).open_in_parallel())
        return kit.strays.elements(items, Fault.DROPPED, stage)

    return _with(given, kit.feeds.of_elements(start, [given.variant], given.stream.specs, kit.uses[node].reads_ahead))


def _filter(kit: Instruments, node: Node, context: Context) -> Carried:
    """The counts of an inner filter are sums over all its datasets, so each is asked for a first element."""
    kept, outer, stage = function_rules.by_predicate(kit, node, context), context.carrier.outer, kit.stage(node)
    if outer is None or not kit.uses[node].once:
        return kept

    def look(values: Tensors) -> None:
        items = feeds.pulled(Stream(values[0], kept.stream.specs).ignore_errors().open())
        if next(items, None) is None and not kit.brake.is_stopped:
            source = tags.describe(tags.sources(outer.origin.tag(as_ids(values[1:]), Lookup())))
            kit.problems.issue(Fault.STARVED, stage, f"passes nothing from its endless input for {source}.")

    first = kit.feeds.event(look, kept.stream.specs, [kept.variant, *context.carrier.outer_ids])
    return _with(kept, first.concatenate(kept.stream, kept.stream.specs))


_RULES: dict[Kind | None, Callable[[Instruments, Node, Context], Carried]] = {
    **dict.fromkeys(_IN_MEMORY, source_rules.in_memory),
    **dict.fromkeys(_READERS, source_rules.reader),
    **dict.fromkeys(plan.BATCHES, batch_rules.batch),
    **dict.fromkeys(OPENING, function_rules.open_each),
    Kind.from_generator: source_rules.generator,
    Kind.map: function_rules.map_,
    Kind.parse_example: function_rules.map_,
    Kind.unbatch: batch_rules.unbatch,
    Kind.scan: function_rules.scan,
    Kind.take_while: function_rules.by_predicate,
    Kind.filter: _filter,
    Kind.repeat: _repeat,
    Kind.skip: _unless_once,
    Kind.shard: _unless_once,
    Kind.assert_cardinality: _unless_once,
    Kind.zip: _zip,
    Kind.concatenate: _concatenate,
    Kind.choose_from_datasets: _choose,
    Kind.shuffle: _shuffle,
    Kind.window: _window,
    Kind.prefetch: _prefetch,
    Kind.cache: _cache,
    Kind.ignore_errors: _ignore_errors,
    Kind.with_options: _left_out,
}


def _may_add_non_finite(node: Node) -> bool:
    if node.kind is Kind.from_tensor_slices and node.call is not None:
        return not non_finite.are_finite(node.call["components"])
    if node.kind is Kind.cache:
        return plan.reads_cache_file(node)
    return not node.inputs or node.kind in _MAKE_VALUES


def _only_reads(node: Node) -> bool:
    """Whether all that it gives comes straight from a reader of its own."""
    inner = node.inner
    return (
        inner is not None
        and inner.is_inner
        and (inner.kind in _READERS or (inner.kind in OPENING and _only_reads(inner)))
    )


def _count_follows(kit: Instruments, node: Node) -> bool:
    """Whether the stage's count is known without a function call for each element."""
    if node in kit.counts and node.kind is not Kind.map_and_batch:
        return True
    if node.kind in OPENING:
        return _only_reads(node)
    use = kit.uses[node]
    is_idle = (use.once and node.kind is Kind.repeat) or (node.kind is Kind.cache and not use.repeated)
    return use.reads_ahead and (node.kind in _KEEP_COUNT or is_idle) and not plan.reads_cache_file(node)


def _probed(kit: Instruments, node: Node, carried: Carried) -> Carried:
    """Counts what a stage of the main pipeline gives, and tests it for non-finite values."""
    finite = kit.finite_check(node, kit.spec(node), carried.origin) if _may_add_non_finite(node) else None
    if finite is None and _count_follows(kit, node):
        return carried
    tally = Tally()

    def probe(*tensors: TfTensor) -> Tensors:
        number = tally.count_up()
        if finite is not None:
            finite.check(number, number, list(tensors))
        return list(tensors)

    kit.counts[node] = tally.count
    return _with(carried, Stream(mapped(carried.stream, probe).variant, carried.stream.specs))


def instrumented(kit: Instruments, last: Node) -> Carried:
    nodes = {id(node.call): node for node in last.upstream if node.call}

    def rule(context: Context) -> Carried:
        node = nodes[id(context.original)]
        carried = _RULES.get(node.kind, _as_it_is)(kit, node, context)
        return carried if node.is_inner else _probed(kit, node, carried)

    carrier = Carrier(dict.fromkeys(Kind, rule), is_private=True)
    for node in last.upstream:
        if node.call is None and not node.is_inner:
            carrier.known[id(node.variant)] = _probed(kit, node, source_rules.whole(kit, node))
    return carrier.carry(calls.original_of(last.variant))
