"""Datasets of flat tuples, built straight from TensorFlow's dataset ops.

A `tf.data.Dataset` method traces its function anew on every call, which takes milliseconds. These take a
`GraphFunction`, traced once per combination of dtypes.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_dataset_ops as core
from tensorflow.python.ops import gen_experimental_dataset_ops as experimental

from eagerdbg._tf.data import Spec, Tensors, Variant, options
from eagerdbg._tf.types import TfTensor

Specs = tuple[Spec, ...]
TEXT = tf.TensorSpec([], tf.string)
NUMBER = tf.TensorSpec([], tf.int64)
FLAG = tf.TensorSpec([], tf.bool)
HANDLE = tf.TensorSpec([], tf.variant)
#: TensorFlow takes a range that ends here to be endless.
ENDLESS = 2**63 - 1


def dtypes_of(values: Sequence[TfTensor]) -> tuple[Any, ...]:
    return tuple(value.dtype for value in values)


def trace(body: Callable[..., Any], specs: Sequence[Any]) -> Any:
    def flat_function(*tensors: TfTensor) -> Any:
        return list(body(*tensors))

    return tf.function(flat_function, input_signature=specs, autograph=False).get_concrete_function()


@functools.lru_cache(maxsize=1024)
def _shared_trace(body: Callable[..., Any], parameters: tuple[Any, ...], dtypes: tuple[Any, ...]) -> Any:
    with tf.init_scope(), tf.device(None):
        return trace(functools.partial(body, *parameters), [tf.TensorSpec(None, dtype) for dtype in dtypes])


@dataclass(frozen=True)
class GraphFunction:
    """`body(*parameters, *element, *extras)`, giving tensors that fit `outputs`."""

    body: Callable[..., Any]
    outputs: Specs
    parameters: tuple[Any, ...] = ()
    extras: tuple[Any, ...] = ()
    #: False for a body made for one stage, whose trace must not outlive that stage in a cache. Such a body
    #: can have control flow, which the calling thread's executor lacks, so it runs on a pool thread.
    shared: bool = True

    def over(self, inputs: Sequence[TfTensor]) -> tuple[Any, tuple[Any, ...]]:
        """The traced function, and the arguments that follow each element's."""
        extras = [tf.convert_to_tensor(extra) for extra in self.extras]
        if self.shared:
            function = _shared_trace(self.body, self.parameters, dtypes_of([*inputs, *extras]))
        else:
            function = trace(self.body, [*inputs, *map(tf.TensorSpec.from_tensor, extras)])
        if not tf.executing_eagerly():
            function.add_to_graph(tf.compat.v1.get_default_graph())
        return function, (*extras, *function.captured_inputs)


def picked(positions: tuple[int, ...], *tensors: TfTensor) -> Tensors:
    return [tensors[position] for position in positions]


def _last(*tensors: TfTensor) -> Tensors:
    return [tensors[-1]]


def as_list(shape: Any) -> list[int | None] | None:
    """A shape in the form to give an eager op as an attr.

    TensorFlow's C code reads a TensorShape through its Python methods and ignores their errors. A Ctrl-C that lands
    in one of them is lost, or is a segfault.
    """
    shape = tf.TensorShape(shape)
    return None if shape.rank is None else shape.as_list()


def type_attrs(specs: Specs) -> dict[str, Any]:
    """Those by which a dataset op knows its elements."""
    return {"output_types": [spec.dtype for spec in specs], "output_shapes": [as_list(spec.shape) for spec in specs]}


def _int64(value: Any) -> Any:
    return tf.convert_to_tensor(value, tf.int64)


@functools.lru_cache(maxsize=1024)
def _op_as_function(op: Callable[..., Any], inputs: tuple[Any, ...], specs: Specs, **attrs: Any) -> Any:
    def build(*tensors: TfTensor) -> Tensors:
        return [op(*tf.nest.pack_sequence_as(inputs, tensors), **attrs, **type_attrs(specs))]

    with tf.device(None):
        return trace(build, [tf.TensorSpec(None, dtype) for dtype in tf.nest.flatten(inputs)])


def _stage_with_functions(op: Callable[..., Any], inputs: tuple[Any, ...], specs: Specs, **attrs: Any) -> "Stream":
    """Run a dataset op that has shared functions among its attrs.

    Run eagerly, such an op gets a new kernel each time, and an iterator keeps a copy of the functions for every
    kernel that it meets. It would grow with each inner dataset. Inside a function, the kernel is made once.
    """
    if not tf.executing_eagerly():
        return Stream(op(*inputs, **attrs, **type_attrs(specs)), specs)
    build = _op_as_function(op, tf.nest.map_structure(lambda tensor: tensor.dtype, inputs), specs, **attrs)
    with tf.device(inputs[0].device):
        return Stream(build._call_flat(tf.nest.flatten(inputs), [])[0], specs)


@dataclass(frozen=True)
class Stream:
    """A dataset as TensorFlow's kernels have it: a variant tensor, whose elements are flat lists of tensors."""

    variant: Variant
    specs: Specs

    @staticmethod
    def count(stop: int = ENDLESS, start: Any = 0, step: Any = 1) -> "Stream":
        return Stream(core.range_dataset(_int64(start), _int64(stop), _int64(step), **type_attrs((NUMBER,))), (NUMBER,))

    @staticmethod
    def once(values: Sequence[TfTensor]) -> "Stream":
        specs = tuple(tf.TensorSpec(value.shape, value.dtype) for value in values)
        return Stream(core.tensor_dataset(list(values), [as_list(spec.shape) for spec in specs]), specs)

    @staticmethod
    def repeating(value: TfTensor, spec: Spec) -> "Stream":
        """One value without end."""
        return Stream.count().map(GraphFunction(picked, (spec,), ((-1,),), (value,)))

    @staticmethod
    def slices(vector: TfTensor) -> "Stream":
        return Stream(core.tensor_slice_dataset([vector], [[]]), (tf.TensorSpec([], vector.dtype),))

    @staticmethod
    def zip(*streams: "Stream") -> "Stream":
        """Pulls from the streams in the order given, and from all of them even if one fails."""
        specs = tuple(spec for stream in streams for spec in stream.specs)
        return Stream(core.zip_dataset([stream.variant for stream in streams], **type_attrs(specs)), specs)

    def numbered(self) -> "Stream":
        """Puts each element's position first. An element that fails uses up its position."""
        return Stream.zip(Stream.count(), self)

    def map(self, function: GraphFunction, may_end: bool = False) -> "Stream":
        """Runs `function` on the thread that pulls. With `may_end`, it can end the stream."""
        f, extras = function.over(self.specs)
        attrs = {"f": f, "use_inter_op_parallelism": not function.shared, "preserve_cardinality": not may_end}
        if function.shared:
            return _stage_with_functions(core.map_dataset, (self.variant, extras), function.outputs, **attrs)
        return Stream(core.map_dataset(self.variant, extras, **attrs, **type_attrs(function.outputs)), function.outputs)

    def _picker(self, positions: Sequence[int]) -> GraphFunction:
        return GraphFunction(picked, tuple(self.specs[at] for at in positions), (tuple(positions),))

    def pick(self, part: slice) -> "Stream":
        return self.map(self._picker(range(len(self.specs))[part]))

    def select_by_first(self, stop: bool) -> "Stream":
        """Drops the elements whose first tensor is false, or with `stop`, ends at one. That tensor is left out."""
        op = experimental.take_while_dataset if stop else core.filter_dataset
        predicate, _ = self._picker([0]).over(self.specs)
        return _stage_with_functions(op, (self.variant, ()), self.specs, predicate=predicate).pick(slice(1, None))

    def flat_map(self, function: GraphFunction, specs: Specs) -> "Stream":
        f, extras = function.over(self.specs)
        return _stage_with_functions(core.flat_map_dataset, (self.variant, extras), specs, f=f)

    def interleave(self, function: GraphFunction, cycle: Any, block: Any, specs: Specs) -> "Stream":
        f, extras = function.over(self.specs)
        inputs = self.variant, extras, _int64(cycle), _int64(block)
        return _stage_with_functions(core.interleave_dataset, inputs, specs, f=f)

    def scan(self, state: Sequence[TfTensor], function: GraphFunction) -> "Stream":
        f, extras = function.over([*state, *self.specs])
        inputs = (self.variant, tuple(state), extras)
        specs = function.outputs[len(state) :]
        return _stage_with_functions(experimental.scan_dataset, inputs, specs, f=f, preserve_cardinality=True)

    def group_by_window(self, key: GraphFunction, reduce: GraphFunction, size: GraphFunction, specs: Specs) -> "Stream":
        functions, extras = zip(key.over(self.specs), reduce.over([NUMBER, HANDLE]), size.over([NUMBER]), strict=True)
        attrs = dict(zip(("key_func", "reduce_func", "window_size_func"), functions, strict=True))
        return _stage_with_functions(experimental.group_by_window_dataset, (self.variant, *extras), specs, **attrs)

    def in_runs(self, size: Any) -> "Stream":
        """The same elements, held back until there are `size` of them. An error comes out at once, and costs none."""
        key = GraphFunction(_last, (NUMBER,), extras=(_int64(0),))
        length = GraphFunction(_last, (NUMBER,), extras=(_int64(size),))
        return self.group_by_window(key, GraphFunction(_last, (HANDLE,)), length, self.specs)

    def batch(self, size: Any, drop_remainder: Any = False) -> "Stream":
        specs = tuple(spec._batch(None) for spec in self.specs)
        return Stream(core.batch_dataset_v2(self.variant, _int64(size), drop_remainder, **type_attrs(specs)), specs)

    def whole_batches(self, size: Any, drop_remainder: Any) -> "Stream":
        """As `batch`, but a batch pulls all its elements even if one fails, and then fails with the first error.

        A remainder that is dropped takes its errors with it.
        """
        size = _int64(size)
        one = _int64(1)
        handles = (HANDLE,) * len(self.specs)
        windows = core.window_dataset(self.variant, size, size, one, drop_remainder, **type_attrs(handles))
        specs = tuple(spec._batch(None) for spec in self.specs)
        stacked = Stream(windows, handles).map(GraphFunction(_stacked, specs, (dtypes_of(specs),), (size,)))
        return stacked.with_clean_last_error()

    def shuffle(self, size: Any, seeds: "ShuffleSeeds", count: Any = None) -> "Stream":
        """With a `count`, the one kernel into which TensorFlow's optimizer fuses a shuffle and a repeat."""
        inputs = self.variant, _int64(size), *seeds.pair
        attrs = {"reshuffle_each_iteration": seeds.reshuffle, **type_attrs(self.specs)}
        if count is None:
            return Stream(core.shuffle_dataset_v3(*inputs, seeds.generator, **attrs), self.specs)
        return Stream(core.shuffle_and_repeat_dataset_v2(*inputs, _int64(count), seeds.generator, **attrs), self.specs)

    def with_clean_errors(self) -> "Stream":
        """Keeps an error from passing for the end of the data.

        Some kernels, such as shuffle's, fail without clearing their caller's end-of-sequence flag. It is still set
        if a `repeat` or a `concatenate` has just finished an input, and a zip further on, as in `numbered`, then ends.
        """
        return Stream.zip(self)

    def with_clean_last_error(self) -> "Stream":
        """For a window, which sets the end-of-sequence flag itself when its last, short window has an error.

        A `choose_from` has a flag of its own for its input, and opens it at once, which uses up a shuffle's seed as
        TensorFlow's pipeline does. It knows only an infinite cardinality, so a zip puts the real one back.
        """
        never_chosen = Stream.count().map(GraphFunction(picked, self.specs, ((0,) * len(self.specs),)))
        chosen = Stream.repeating(_int64(0), NUMBER).choose_from([self, never_chosen], True, self.specs)
        return Stream.zip(chosen, _outlasting(self)).pick(slice(-1))

    def ordered_like(self, other: Variant) -> "Stream":
        """The same elements. A tf.function orders reading them among its other ops as it would reading `other`."""
        return self.map(GraphFunction(picked, self.specs, (tuple(range(len(self.specs))),), (other,)))

    def repeat(self) -> "Stream":
        return Stream(core.repeat_dataset(self.variant, _int64(-1), **type_attrs(self.specs)), self.specs)

    def take(self, count: Any) -> "Stream":
        return Stream(core.take_dataset(self.variant, _int64(count), **type_attrs(self.specs)), self.specs)

    def skip(self, count: int) -> "Stream":
        return Stream(core.skip_dataset(self.variant, _int64(count), **type_attrs(self.specs)), self.specs)

    def unbatch(self, specs: Specs) -> "Stream":
        return Stream(experimental.unbatch_dataset(self.variant, **type_attrs(specs)), specs)

    def each_giving(self, other: "Stream") -> "Stream":
        """All of the other stream, once for each element."""
        return self.flat_map(GraphFunction(picked, (), ((-1,),), (other.variant,)), other.specs)

    def concatenate(self, other: "Stream", specs: Specs) -> "Stream":
        return Stream(core.concatenate_dataset(self.variant, other.variant, **type_attrs(specs)), specs)

    def choose_from(self, streams: Sequence["Stream"], stop_on_empty: bool, specs: Specs) -> "Stream":
        variants = [stream.variant for stream in streams]
        variant = experimental.directed_interleave_dataset(
            self.variant, variants, stop_on_empty_dataset=stop_on_empty, **type_attrs(specs)
        )
        return Stream(variant, specs)

    def ignore_errors(self) -> "Stream":
        return Stream(experimental.ignore_errors_dataset(self.variant, **type_attrs(self.specs)), self.specs)

    def sequential(self, users_options: bytes = b"") -> "Stream":
        """Keeps tf.data from adding threads or rewriting stages, when this is the last one."""
        variant = core.options_dataset(self.variant, options.sequential(users_options), **type_attrs(self.specs))
        return Stream(variant, self.specs)

    def only_element(self) -> Tensors:
        return core.dataset_to_single_element(self.sequential().variant, **type_attrs(self.specs))

    def single_element(self) -> Tensors:
        """For a graph, where the options of `only_element` would cost a thread pool in each call."""
        return core.dataset_to_single_element(self.variant, **type_attrs(self.specs))

    def all_scalars(self) -> list[Any]:
        """The values of a stream of single scalars."""
        pull = self.batch(1024).open()
        values = list[Any]()
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while not len(values) % 1024:
                values += pull()[0].numpy().tolist()
        return values

    def open(self) -> Callable[[], Tensors]:
        """A function that gives the next element, and raises OutOfRangeError after the last."""
        return self.sequential()._open()

    def open_in_parallel(self) -> Callable[[], Tensors]:
        return Stream(
            core.options_dataset(self.variant, options.parallel(), **type_attrs(self.specs)), self.specs
        )._open()

    def _open(self) -> Callable[[], Tensors]:
        types = type_attrs(self.specs)
        iterator = core.anonymous_iterator_v3(**types)
        core.make_iterator(self.variant, iterator)
        return lambda: core.iterator_get_next(iterator, **types)


class ShuffleSeeds:
    """The sequence of a shuffle's orders. Kernels that are given the same one take turns in it."""

    def __init__(self, pair: tuple[Any, Any], reshuffle: bool | None) -> None:
        self.pair = pair
        self.reshuffle = reshuffle is None or bool(reshuffle)
        self.generator = core.anonymous_seed_generator(*pair, self.reshuffle).handle


def _outlasting(stream: Stream) -> Stream:
    """A stream with the same cardinality and far more elements, since one that fails can be pulled more often.

    `unbatch` takes its cardinality from the stated shape, and its elements from the real one.
    """
    stated = Stream.repeating(tf.zeros([2**16], tf.bool), tf.TensorSpec([1], tf.bool))
    return stated.take(core.dataset_cardinality(stream.variant)).unbatch((FLAG,))


def _stacked(dtypes: tuple[Any, ...], *tensors: TfTensor) -> Tensors:
    *windows, size = tensors
    columns = [Stream(window, (tf.TensorSpec(None, dtype),)) for window, dtype in zip(windows, dtypes, strict=True)]
    return Stream.zip(*columns).batch(size).single_element()


def mapped_by(
    stream: Stream, function: Any, captured: Tensors, specs: Specs, calls: int = 1, on_pool: bool = True
) -> Stream:
    """A map of a traced function. One without control flow is quicker if it does not run `on_pool`."""
    attrs = {"f": function, "use_inter_op_parallelism": on_pool, "preserve_cardinality": True, **type_attrs(specs)}
    if calls == 1:
        return Stream(core.map_dataset(stream.variant, captured, **attrs), specs)
    return Stream(core.parallel_map_dataset_v2(stream.variant, captured, _int64(calls), **attrs), specs)


def pack(*tensors: TfTensor) -> Any:
    """Several tensors as one scalar, which can be batched whatever their shapes."""
    return tf.raw_ops.OptionalFromValue(components=list(tensors))


def unpack(dtypes: tuple[Any, ...], packed: TfTensor) -> Tensors:
    shapes = [None] * len(dtypes)
    return tf.raw_ops.OptionalGetValue(optional=packed, output_types=dtypes, output_shapes=shapes)


@contextlib.contextmanager
def beside(variant: Variant) -> Iterator[None]:
    """Build where `variant` was built: eagerly if it was, even while a tf.function is being traced."""
    eager = not tf.is_symbolic_tensor(variant)
    with tf.init_scope() if eager and not tf.executing_eagerly() else contextlib.nullcontext():
        yield
