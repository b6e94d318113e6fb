"""How the check runs the stages that call a function: with a ledger around it."""

import dataclasses
import os
import re
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf.data import Spec, bodies, graphs, parsing, streams
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import ConcreteFunction
from eagerdbg.data_mode.check import ledgers
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.ledgers import Ledger
from eagerdbg.data_mode.check.shape import Node
from eagerdbg.data_mode.check.suspects import Watched
from eagerdbg.data_mode.compiled import inner_datasets, maps
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.functions import StageFunction
from eagerdbg.data_mode.compiled.origins import Mapped, Origin, Scanned

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_NEEDS_POOL = re.compile(r"^(Stateless)?(If|While|Case)$|PartitionedCall$|PyFunc|Dataset")


def _with_positions(given: Carried) -> Stream:
    return Stream.zip(given.stream, Stream.count())


def _watch(kit: Instruments, node: Node, function: StageFunction, given: Carried) -> Watched:
    captured = len(function.captured) if any(map(tf.is_symbolic_tensor, function.captured)) else 0
    stderr = kit.stderr if ledgers.decodes_images(function.traced) else None
    ledger, built = Ledger(given.origin, captured, stderr), kit.built(node)
    eager = built.function if built else None
    watched = Watched(kit.stage(node), kit.uses[node], ledger, given.origin, function, eager)
    kit.watched[node], kit.clocks[node] = watched, ledger.seconds.value
    return watched


def _calling(call: Call, name: str, function: ConcreteFunction) -> Call:
    return call.changed(**{name: function}, other_arguments=[*call["other_arguments"], *function.captured_inputs])


def _parallel_calls(kit: Instruments, node: Node, function: StageFunction) -> int:
    """As the program asks, or else as many as there are cores if nobody could tell, which is what tf.data does."""
    asked = node.known("num_parallel_calls")
    if not kit.uses[node].reads_ahead or node.is_inner:
        return 1
    if asked is None:
        return CORES if graphs.Facts(function.traced).repeatable else 1
    return CORES if asked == tf.data.AUTOTUNE else int(asked)


def watched_map(kit: Instruments, node: Node, call: Call, original: Call, given: Carried, spec: Spec) -> Carried:
    function = StageFunction(original)
    watched, origin = _watch(kit, node, function, given), Mapped(given.origin, function)
    call = maps.taking_ids(call, function, given, returned=True)
    traced = watched.ledger.around(call["f"], len(given.stream.specs), kit.finite_check(node, spec, origin))
    calls = _parallel_calls(kit, node, function)
    watched.is_parallel, watched.spec = calls > 1, spec
    if (before := kit.watched.get(node.inputs[0])) and node.inputs[0].kind is Kind.map:
        before.following = watched
    on_pool = any(map(_NEEDS_POOL.search, bodies.op_types(traced)))
    specs = (*bodies.specs_of(function.traced.outputs), *given.id_specs)
    captured = _calling(call, "f", traced)["other_arguments"]
    kit.counts[node] = watched.ledger.passed.count
    return Carried(streams.mapped_by(_with_positions(given), traced, captured, specs, calls, on_pool), origin)


def map_(kit: Instruments, node: Node, context: Context) -> Carried:
    call, original = context.call, context.original
    if node.kind is Kind.parse_example:
        call = original = parsing.as_map(call)
    result = watched_map(kit, node, call, original, context.inputs[0], kit.spec(node))
    return Carried(Stream(result.variant, (*context.plain.specs, *result.id_specs)), result.origin)


def by_predicate(kit: Instruments, node: Node, context: Context) -> Carried:
    function, (given,) = StageFunction(context.original, "predicate"), context.inputs
    ledger, count = _watch(kit, node, function, given).ledger, len(given.stream.specs)
    call = maps.taking_ids(context.call, function, given, returned=False, name="predicate")
    call = _calling(call, "predicate", ledger.around(call["predicate"], count, None, is_predicate=True))
    numbered = _with_positions(given)
    kept = Stream(call.on([numbered.variant]).giving(numbered.specs).run(), numbered.specs)
    kit.counts[node] = ledger.passed.count
    return Carried(pick(kept, range(count)), given.origin)


def scan(kit: Instruments, node: Node, context: Context) -> Carried:
    function, (given,) = StageFunction(context.original), context.inputs
    ledger, origin = _watch(kit, node, function, given).ledger, Scanned(given.origin)
    call = maps.taking_ids(context.call, function, given, returned=True)
    count = len(function.parameters) + given.origin.width
    call = _calling(call, "f", ledger.around(call["f"], count, kit.finite_check(node, kit.spec(node), origin)))
    kit.counts[node] = ledger.passed.count
    return context.result(call, [Carried(_with_positions(given), given.origin)], given.id_specs, origin)


@dataclass(frozen=True)
class _WithLedger(Context):
    """Puts a ledger around the function that a rule has made."""

    ledger: Ledger

    def result(self, call: Call, inputs: list[Carried], id_specs: Specs, origin: Origin) -> Carried:
        (given,) = inputs
        call = _calling(call, "f", self.ledger.around(call["f"], len(given.stream.specs), None))
        return super().result(call, [dataclasses.replace(given, stream=_with_positions(given))], id_specs, origin)


def open_each(kit: Instruments, node: Node, context: Context) -> Carried:
    function = StageFunction(context.original)
    if node.known("num_parallel_calls") == tf.data.AUTOTUNE and (node.known("cycle_length") or 0) > 0:
        calls = tf.constant(min(CORES, int(node.known("cycle_length"))), tf.int64)
        context = dataclasses.replace(context, call=context.call.changed(num_parallel_calls=calls))
    if not function.is_users:
        return inner_datasets.open_each(context)
    watched = _watch(kit, node, function, context.inputs[0])
    watched.is_parallel = True
    return inner_datasets.open_each(_WithLedger(**vars(context), ledger=watched.ledger))
