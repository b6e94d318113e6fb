"""Rules for the stages that select, reorder or combine elements without looking into them."""

import dataclasses
import itertools

import tensorflow as tf

from eagerdbg._tf.data import calls, shared_seeds
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import NUMBER, TEXT, Stream
from eagerdbg.data_mode.compiled import cache_files, carrier
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.origins import Chosen, Unknown, Zipped

#: Above this many ids, those of a long chain of `concatenate` become one.
_MAX_WIDTH = 8


def same_kernel(context: Context) -> Carried:
    (given,) = context.inputs
    if not given.origin.width:
        return context.passed_on()
    return context.result(context.call, [given], given.id_specs, given.origin)


def shuffle(context: Context) -> Carried:
    """A shuffle without a seed gets a random one from us, so that a copy can go through the same order."""
    call = context.call
    if (seeds := shared_seeds.generator_of(context.plain.variant)) is not None:
        call = call.changed(seed=seeds.pair[0], seed2=seeds.pair[1])
    return same_kernel(dataclasses.replace(context, call=call))


def ignore_errors(context: Context) -> Carried:
    return dataclasses.replace(same_kernel(context), taps=())


def zip_(context: Context) -> Carried:
    inputs = context.inputs
    if not any(each.origin.width for each in inputs):
        return context.passed_on()
    specs = tuple(spec for each in inputs for spec in each.stream.specs)
    zipped = Stream(context.call.on([each.variant for each in inputs]).giving(specs).run(), specs)
    is_id = [at >= each.count for each in inputs for at in range(len(each.stream.specs))]
    stream = pick(zipped, sorted(range(len(specs)), key=is_id.__getitem__))
    taps = dict.fromkeys(tap for each in inputs for tap in each.taps)
    return Carried(stream, Zipped([each.origin for each in inputs]), tuple(taps))


def _one_of(context: Context, selectors: list[Carried], inputs: list[Carried]) -> Carried:
    """Gives all inputs the same ids: the number of the input, then as many numbers and strings as any of them has."""
    inputs = [each.packed() if each.origin.width > _MAX_WIDTH else each.with_scalar_ids() for each in inputs]
    numbers, texts = (max(each.id_specs.count(spec) for each in inputs) for spec in (NUMBER, TEXT))
    id_specs = (NUMBER,) * (1 + numbers) + (TEXT,) * texts
    alike, places = [], []
    for number, each in enumerate(inputs):
        free = {tf.int64: itertools.count(1), tf.string: itertools.count(1 + numbers)}
        places.append([next(free[spec.dtype]) for spec in each.id_specs])
        end = len(each.stream.specs)
        taken = {place: each.count + at for at, place in enumerate(places[-1])}
        ids = [taken.get(place, end + (spec == TEXT)) for place, spec in enumerate(id_specs)]
        stream = pick(each.stream, [*range(each.count), *ids], [tf.constant(number, tf.int64), tf.constant("")])
        alike.append(dataclasses.replace(each, stream=stream))
    origin = Chosen([each.origin for each in inputs], places, len(id_specs))
    return context.result(context.call, selectors + alike, id_specs, origin)


def concatenate(context: Context) -> Carried:
    if not any(each.origin.width for each in context.inputs):
        return context.passed_on()
    return _one_of(context, [], context.inputs)


def choose(context: Context) -> Carried:
    selector, *inputs = context.inputs
    if not any(each.origin.width for each in inputs):
        return context.without_ids(carrier.BUILT_EARLIER)
    return _one_of(context, [selector.without_ids("")], inputs)


def _shards_alike(call: calls.Call) -> bool:
    """Auto-sharding goes by the ops that it meets on the way to the sources. With ids, these stages are other ops."""
    return call.kind not in (Kind.CsvDataset, Kind.sparse_batch) and not cache_files.is_file_cache(call)


def auto_shard(context: Context) -> Carried:
    (source,) = context.original.inputs
    upstream = filter(None, map(calls.call_of, calls.upstream(source)))
    if int(context.call["num_workers"]) == 1 or all(map(_shards_alike, upstream)):
        return same_kernel(dataclasses.replace(context, inputs=[context.carrier.carry(source)]))
    why = "TensorFlow shards this dataset over workers by rewriting it; use distribute_datasets_from_function"
    carrier.keep_plain(source, why)
    return Carried(context.plain, Unknown(why))
