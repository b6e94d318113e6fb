"""The native core writes the records that the Python core does. `.ci/sanitize` runs these under AddressSanitizer."""

import contextlib
import functools
import gc
import itertools
import json
import math
import os
import signal
import sys
import tempfile
import threading
import weakref
from fractions import Fraction
from unittest import mock

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command
from support_cores import skip_unless_built, using
from tensorflow.python.debug.lib import debug_events_reader

import eagerdbg
from eagerdbg._tf.ops import c_api
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks import cores, stream
from eagerdbg.op_callbacks.recording import spot_checks
from eagerdbg.op_callbacks.recording.gradient_links import GradientLinks
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import dtypes, layout, protos

PLAIN = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64".split()
OTHERS = "complex64 complex128 string qint8 quint8 qint16 quint16 qint32 float8_e5m2 float8_e4m3fn".split()
#: Around the lengths at which a vector, a copied value and a stretch of the native core end.
SHAPES = [(), (0,), (1,), (7,), (3, 0, 2), (8, 8), (33,), (2, 3, 1, 5), (1024,), (1025,), (4096,), (4097,), (3, 4099)]
FLAVOURS = "ordinary", "zeros", "constant", "extreme", "tiny", "some bad", "all bad"


def array(dtype, shape, flavour, seed):
    random, numpy_type = np.random.default_rng(seed), dtypes.numpy_type(dtypes.number_of(dtype))
    if dtype == "string":
        return np.asarray(random.choice([b"", b"a", b"\xff\x00b"], shape), object)
    if dtype == "bool":
        return np.asarray(random.random(shape) < (flavour != "zeros") * 0.5)
    if dtypes.is_integer(dtype):
        low, high = np.iinfo(numpy_type).min, np.iinfo(numpy_type).max
        choices = {"zeros": [0], "constant": [high], "extreme": [low, high, high - 1], "tiny": [0, 1]}
        return np.asarray(random.choice(np.array(choices.get(flavour, [max(low, -9), 0, 3, 100]), numpy_type), shape))
    limits = ml_dtypes.finfo(numpy_type)
    most, least = float(limits.max), float(limits.smallest_subnormal)
    choices = {
        "ordinary": [*random.normal(size=20), 0.0, -0.0],
        "zeros": [0.0, -0.0],
        "constant": [-0.3],
        "extreme": [most, most, -most, 1.0],
        "tiny": [least, -least, 3 * least, 0.0],
        "some bad": [*random.normal(size=20), 0.0, np.nan, np.inf, -np.inf],
        "all bad": [np.nan, np.inf, -np.inf],
    }
    return np.asarray(random.choice(choices[flavour], shape)).astype(numpy_type)


def tensor(dtype, values):
    if dtype.startswith("q"):
        return tf.bitcast(values, dtype)
    return tf.constant(values, tf.as_dtype(dtypes.number_of(dtype)))


@pytest.mark.parametrize("best_instructions", [True, False])
@pytest.mark.parametrize("dtype", PLAIN)
@settings(max_examples=30)
@given(st.sampled_from(SHAPES), st.sampled_from(FLAVOURS), st.integers(0, 1000))
def test_the_statistics_are_those_of_exact_arithmetic(dtype, best_instructions, shape, flavour, seed):
    flat = array(dtype, shape, flavour, seed).reshape(-1)
    with using("native", best_instructions) as core:
        (*counts, low, high, mean), _ = core.measure(flat.view(np.uint8).view(flat.dtype), dtypes.number_of(dtype))
    numbers = flat.tolist() if dtypes.is_integer(dtype) else flat.astype(np.float64).tolist()
    finite = [each for each in numbers if math.isfinite(each)]
    bad = [sum(map(math.isnan, numbers)), numbers.count(-math.inf), numbers.count(math.inf)]
    assert counts == [*bad, finite.count(0), sum(each < 0 for each in finite)]
    if finite:
        exact = sum(Fraction(each) * finite.count(each) for each in set(finite)) / len(finite)
        assert (low, high) == (min(finite), max(finite))
        assert mean == pytest.approx(float(exact), abs=1e-12 * max(map(abs, finite)) + 5e-324)
    else:
        assert math.isnan(mean)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_precision_number_is_read_as_numpy_reads_it(dtype):
    number = dtypes.number_of(dtype)
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtypes.numpy_type(number))
    with using("native") as core, np.errstate(invalid="ignore"):
        lows = [core.measure(halves[n : n + 1], number)[0][5] for n in range(len(halves))]
        expected = halves.astype(np.float64)
    np.testing.assert_array_equal(lows, np.where(np.isfinite(expected), expected, np.nan))


class Mean:
    """The cores add up in different orders, and the Python core in the tensor's own precision."""

    def __init__(self, low, high, mean):
        self.mean, self.allowed = mean, 1e-5 * max(abs(low), abs(high)) + 1e-44

    def __eq__(self, other):
        return (
            self.mean == other.mean
            or abs(self.mean - other.mean) <= self.allowed
            or (math.isnan(self.mean) and math.isnan(other.mean))
        )

    def __repr__(self):
        return repr(self.mean)


def events_in(folder, suffix):
    """Read by TensorFlow, which verifies the checksums."""
    (file,) = folder.glob(f"*.{suffix}")
    return [protos.DebugEvent.FromString(data) for data in tf.data.TFRecordDataset(str(file)).as_numpy_iterator()]


def records(folder):
    """All that the records hold but for times, with ids numbered as they first appear."""
    tensors, elements, found = {}, {}, []
    for event in events_in(folder, "execution"):
        header = layout.header_of(event.op)
        assert event.wall_time > 0 and not header.duration < 0
        for ids in event.execution.input_tensor_ids, event.execution.output_tensor_ids:
            ids[:] = [tensors.setdefault(each, len(tensors)) for each in ids]
        links = event.op[layout.HEADER.size : layout.links_end(header.input_count)]
        blocks = [
            (slot, flags, *each[:5], [x for x in each[5:7] if x == x], Mean(*each[5:]), Mean(*each[5:7], order))
            for (slot, flags, each), order in zip(layout.blocks_of(event.op, header), event.orders, strict=True)
        ]
        header = header._replace(duration=0, element=elements.setdefault(header.element, len(elements)))
        event.wall_time, event.op, event.orders[:] = 0, b"", []
        found.append((event.execution.op_type, header, links, blocks, event.SerializeToString()))
    return found


def gist(event):
    """Its kind, and for the kinds that link to ops, what is the same in each run."""
    if event.event_kind not in ("backward", "index", "decoder", "columns", "saturation"):
        return event.event_kind
    body = json.loads(event.event_body)
    for source in body.get("sources", ()):
        source.update(id=None, sparse=source["sparse"] and source["sparse"]["indices"])
    return event.event_kind, body


def compare_cores(make_program, best_instructions=True, **options):
    """Gives the number of ops, and how many of them the native core left to the recorder's Python."""
    results, in_python = [], []
    for name in "python", "native":
        in_python.clear()
        program, record = make_program(), Recorder.record
        with (
            tempfile.TemporaryDirectory() as folder,
            using(name, best_instructions),
            mock.patch.object(Recorder, "record", lambda self, op: in_python.append(op.type) or record(self, op)),
        ):
            with eagerdbg.record(folder, **options) as run:
                program()
            with debug_events_reader.DebugDataReader(str(run.path)) as reader:
                reader.update()
                assert len(reader.executions(digest=True)) == run.op_count
            results.append((records(run.path), list(map(gist, events_in(run.path, "graphs")))))
    assert results[0][1] == results[1][1]
    for ours, theirs in zip(results[0][0], results[1][0], strict=True):
        assert ours == theirs
    return len(results[0][0]), len(in_python)


@pytest.mark.parametrize("dtype", PLAIN + OTHERS)
@settings(max_examples=12)
@given(
    st.sampled_from(SHAPES),
    st.lists(st.sampled_from(FLAVOURS), min_size=3, max_size=3),
    st.sampled_from(["health", "health", "full", "full", "ops"]),
    st.booleans(),
)
def test_both_cores_give_the_same_records_for_every_dtype_and_shape(dtype, shape, flavours, mode, best_instructions):
    def make_program():
        flavoured = enumerate(["ordinary", "ordinary", *flavours])
        given = [tensor(dtype, array(dtype, shape, flavour, seed)) for seed, flavour in flavoured]

        def program():
            for each in given:
                first, second = tf.identity_n([each, given[0]])
                tf.identity_n([tf.raw_ops.Identity(input=first), second, first])

        return program

    count, in_python = compare_cores(make_program, best_instructions, mode=mode)
    assert count == 15
    if dtype in PLAIN:
        assert in_python <= 3 + 3 * sum("bad" in flavour for flavour in flavours)


def hand_loop():
    weight, bias = tf.Variable(tf.ones([3, 2]), name="weight"), tf.Variable(tf.zeros(2), name="bias")
    table = tf.Variable(tf.ones([5, 3]), name="table")

    def step(n):
        with tf.GradientTape() as tape:
            with tf.name_scope("odd" if n % 2 else "even"):
                x = tf.gather(table, [0, 2, 2, 4][: 3 + n % 2])
            with tf.device(f"CPU:{n // 3 % 2}"):
                logits = tf.tanh(tf.matmul(x, weight) + bias)
            masked = tf.where(logits > 0.5, logits, -np.inf if n > 4 else 0.0)
            loss = tf.reduce_sum(tf.exp(masked), axis=[0, 1], keepdims=n == 7) * (np.nan if n == 20 else 1.0)
        gradients = tape.gradient(loss, [weight, bias, table])
        weight.assign_sub(0.01 * gradients[0])
        bias.assign_add(-0.01 * gradients[1])
        table.scatter_sub(gradients[2])

    return lambda: [step(n) for n in range(45)]


def keras_fit():
    keras.backend.clear_session()
    keras.utils.set_random_seed(1)
    layers = [keras.layers.Dense(4, "sigmoid"), keras.layers.Dropout(0.2), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input([3]), *layers])
    model.compile("adam", "mse")
    x = np.linspace(-1, 1, 72, dtype="float32").reshape(24, 3)
    return lambda: model.fit(x, x[:, :1], batch_size=2, verbose=0, shuffle=False)


def traced_loop():
    weight, count = tf.Variable(tf.ones([3, 2]), name="weight"), tf.Variable(0, dtype=tf.int64, name="count")
    table = tf.Variable(tf.ones([5, 3]), name="table")

    @tf.function
    def layer(x):
        return tf.tanh(tf.matmul(x, weight))

    @tf.function
    def step(ids, rate):
        with tf.GradientTape() as tape:
            y = layer(tf.gather(table, ids))
            with tf.device("CPU:1"):
                first, second = tf.split(y, 2, axis=1)
            y = tf.cond(count % 2 == 0, lambda: first * second, lambda: first - second)
            _, y = tf.while_loop(lambda n, _: n < 2, lambda n, y: (n + 1, tf.sin(y)), (0, y))
            loss = tf.reduce_sum(y)
        gradients = tape.gradient(loss, [weight, table])
        count.assign_add(1)
        for _ in range(2):
            weight.assign_sub(gradients[0] * (rate / tf.sqrt(tf.cast(count, tf.float32))))
        table.scatter_sub(gradients[1])
        table.assign(table * 0.99)
        return loss, tf.strings.as_string(count)

    def program():
        for n in range(24):
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                step(tf.constant([0, 2, 9 if n == 7 else 4]), tf.constant(np.nan if n == 20 else 0.1))

    return program


def pipeline():
    def program():
        with eagerdbg.debug_mode():
            dataset = tf.data.Dataset.range(40).map(lambda n: tf.sqrt(tf.abs(tf.cast(n, tf.float32) - 2) * 3) + 1)
            return [tf.reduce_sum(tf.square(batch)) for batch in dataset.batch(4)]

    return program


def images():
    pixels = np.random.default_rng(0).integers(0, 255, (30, 16, 16, 3), np.uint8)
    files = [tf.io.encode_jpeg(each).numpy() for each in pixels]

    def program():
        with eagerdbg.debug_mode():
            dataset = tf.data.Dataset.from_tensor_slices(files)
            return list(dataset.map(lambda file: tf.sqrt(tf.cast(tf.io.decode_jpeg(file), tf.float32) / 255)))

    return program


def unchecked_ids():
    table = tf.ones([5, 3])
    look_up = tf.function(lambda ids: tf.square(tf.gather(table, ids) + 1) * 2, jit_compile=True)
    return lambda: [look_up(tf.constant([0, 9 if n in (20, 25) else 4])) for n in range(30)]


@pytest.mark.parametrize(
    ("make_program", "options"),
    [
        (hand_loop, {}),
        (hand_loop, {"mode": "full"}),
        (hand_loop, {"op_type": "Mul|Exp|AssignSub.*"}),
        (hand_loop, {"mode": "full", "dtype": "int32|bool"}),
        (keras_fit, {"functions": "traced"}),
        (keras_fit, {"functions": "op_by_op", "mode": "full"}),
        (keras_fit, {"functions": "traced", "steps": range(1, 12, 2)}),
        (traced_loop, {}),
        (traced_loop, {"mode": "full"}),
        (traced_loop, {"op_type": "Mul|AssignSub.*"}),
        (pipeline, {}),
        (images, {}),
        (unchecked_ids, {}),
    ],
)
def test_both_cores_give_the_same_records_for_a_program(make_program, options):
    if options.get("functions") == "op_by_op":
        # The first recording of Keras's Python in a process has a few more sites, with either core.
        with eagerdbg.record(**options):
            make_program()()
    count, in_python = compare_cores(make_program, **options)
    assert count > 100
    if "op_type" not in options and "dtype" not in options:
        assert in_python < 0.55 * count


def test_assigns_and_traced_nodes_get_to_the_native_core_past_the_stream():
    def update():
        variable.assign(variable * 2)
        variable.assign_add(tf.tanh(variable))
        variable.assign_sub(x)

    x, variable, traced = tf.ones(3), tf.Variable(tf.ones(3)), tf.function(update)
    with using("native"), eagerdbg.record() as run, mock.patch.object(stream.listeners[0], "on_op") as on_op:
        on_op.side_effect = functools.partial(Recorder.on_op, stream.listeners[0])
        for n in range(20):
            if n == 17:  # A tanh has had its spot check at 16.
                on_op.reset_mock()
            run.next_step()
            update()
            traced()
    assert on_op.call_count == 0
    last = eagerdbg.load(run.path).ops[-1]
    assert (last.type, last.outputs[0].health.max) == ("AssignSubVariableOp", variable.numpy().max())


def test_an_op_that_the_native_core_has_written_still_gets_its_closer_look():
    with using("native"), eagerdbg.record() as run, mock.patch.object(spot_checks, "_decoder_warning") as decoded:
        decoded.return_value = None
        images()()
        unchecked_ids()()
    trace = eagerdbg.load(run.path)
    (outside,) = [json.loads(each.event_body) for each in events_in(run.path, "graphs") if each.event_kind == "index"]
    gathers = [n for n, op in enumerate(trace.ops) if op.type == "GatherV2"]
    assert (outside["op"], outside["values"]) == (gathers[20], [9])
    decoders = [n for n, op in enumerate(trace.ops) if op.type == "DecodeJpeg"]
    assert [call.args[1] for call in decoded.call_args_list] == decoders and len(decoders) == 30


@pytest.mark.parametrize("is_traced", [False, True])
def test_gradients_are_linked_to_their_forward_ops_past_the_stream(is_traced):
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(variable) * 3)
        return tape.gradient(loss, variable)

    variable = tf.Variable([1.0, 2.0])
    with (
        using("native"),
        eagerdbg.record(mode="full") as run,
        mock.patch.object(GradientLinks, "add") as in_python,
    ):
        (tf.function(step) if is_traced else step)()
    (backward,) = [
        json.loads(each.event_body) for each in events_in(run.path, "graphs") if each.event_kind == "backward"
    ]
    ops = eagerdbg.load(run.path).ops
    linked = {
        ops[forward].type: ops[op].outputs[slot].value() for forward, _, op, slot in backward["outputs"] if slot >= 0
    }
    assert (linked["Square"].tolist(), linked["Mul"].tolist(), in_python.call_count) == ([3, 3], [1, 1], 0)


def test_an_op_with_more_tensors_than_the_native_core_takes():
    def make_program():
        parts = [tf.constant([float(n)] * 2000) for n in range(70)]
        return lambda: [tf.identity_n([tf.constant(p.numpy()) for p in parts[:n]]) for n in (31, 32, 33, 70) * 2]

    assert compare_cores(make_program, mode="full") == (8, 6)


@pytest.mark.parametrize("mode", ["health", "full"])
def test_threads_that_record_at_once_lose_nothing(mode):
    def work(n):
        x = tf.fill([3000], float(n))
        for _ in range(300):
            x = tf.negative(x)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with using("native"), eagerdbg.record(mode=mode) as run:
            threads = [threading.Thread(target=work, args=[n], name=str(n)) for n in range(1, 5)]
            for action in threading.Thread.start, threading.Thread.join:
                list(map(action, threads))
    finally:
        sys.setswitchinterval(interval)
    trace = eagerdbg.load(run.path)
    negations = [op for op in trace.ops if op.type == "Neg"]
    assert ([op.name for op in negations], trace.damage) == ([f"Neg_{n}" for n in range(1200)], [])
    assert all(abs(op.outputs[0].health.mean) == int(op.thread) for op in negations)
    assert all(op.inputs[0].producer.thread == op.thread for op in negations)


def test_finalizers_and_signal_handlers_that_run_ops_leave_a_sound_trace():
    class Cycle:
        def __init__(self):
            self.me = self

        def __del__(self):
            tf.square(x)

    x, thresholds = tf.constant([2.0]), gc.get_threshold()
    before = signal.signal(signal.SIGALRM, lambda *_: tf.square(x))
    gc.set_threshold(3)
    try:
        with using("native"), eagerdbg.record() as run:
            signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
            for _ in range(300):
                Cycle()
                tf.negative(tf.identity(x))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        gc.set_threshold(*thresholds)
    trace = eagerdbg.load(run.path)
    negations = [op for op in trace.ops if op.type == "Neg"]
    assert ([op.name for op in negations], trace.damage) == ([f"Neg_{n}" for n in range(300)], [])
    assert (len(trace.ops), {op.inputs[0].producer.type for op in negations}) == (run.op_count, {"Identity"})


def test_the_native_core_gives_back_every_reference():
    def run_ops(count):
        for _ in range(count):
            with tf.GradientTape() as tape:
                y = tf.tanh(tf.matmul(x, variable))
            tape.gradient(y, variable)
            variable.assign(y)
            variable.assign_sub(y)
            traced(x)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(x), sys.getrefcount(variable.handle), weakref.ref(y)

    x, variable = tf.ones([2, 2]), tf.Variable(tf.ones([2, 2]))
    traced = tf.function(lambda x: variable.assign_add(x * tf.sqrt(2.0) * tf.sqrt(2.0)))
    with using("native"), eagerdbg.record(mode="full"):
        rounds = [run_ops(512) for _ in range(5)]
    assert min(later[0] - earlier[0] for earlier, later in itertools.pairwise(rounds[1:])) < 100
    assert (rounds[1][1:3], rounds[-1][3]()) == (rounds[-1][1:3], None)


def test_a_disk_that_fails_under_the_native_core_costs_one_warning():
    warns = pytest.warns(eagerdbg.RecordingWarning, match="No space left")
    with using("native"), warns as caught, eagerdbg.record() as run, open("/dev/full", "wb") as full:
        for n in range(10):
            if n == 5:
                os.dup2(full.fileno(), run._recorder.writer._files["execution"])
            assert tf.square(n).numpy() == n * n
    assert (len(eagerdbg.load(run.path).ops), len(caught)) == (5, 1)


def test_this_tensorflow_has_the_functions_that_the_native_core_calls():
    assert c_api.addresses() is not None


@contextlib.contextmanager
def without_the_extension(wanted):
    cores.current.cache_clear()
    try:
        missing = mock.patch.object(cores, "NativeCore", side_effect=ImportError)
        with mock.patch.dict(os.environ, EAGERDBG_CORE=wanted), missing:
            yield
    finally:
        cores.current.cache_clear()


def test_version_says_which_core_is_in_use():
    with without_the_extension(""):
        assert command("--version").out == f"eagerdbg {eagerdbg.__version__} (Python core)\n"
    skip_unless_built()
    with using("native", best_instructions=False):
        assert command("--version").out.startswith(f"eagerdbg {eagerdbg.__version__} (native core, ")


@pytest.mark.parametrize(("wanted", "words"), [("Native", "was not built"), ("c", "native or python, not 'c'")])
def test_a_core_that_cannot_be_had_is_an_error_before_anything_is_written(wanted, words):
    with without_the_extension(wanted), pytest.raises(UsageError, match=words):
        eagerdbg.record().start()
    assert os.listdir() == []
