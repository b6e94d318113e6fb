"""Every function runs as plain Python, on real values, on the iterating thread, when its element is asked for."""

import ctypes
import gc
import inspect
import logging
import sys
import threading
import traceback
import warnings
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import IS_KERAS_3_5, notes, ops_of, recorded, untraceable, values

import eagerdbg
from eagerdbg.errors import OutputSpecError

Dataset, experimental = tf.data.Dataset, tf.data.experimental
AUTOTUNE = tf.data.AUTOTUNE
INT = tf.TensorSpec([], tf.int64)


def two_replicas():
    # Strategies in one process reuse the keys of collective ops, and fail if their shapes differ.
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())


class Spy:
    """An identity function that notes its real calls."""

    def __init__(self):
        self.values, self.threads, self.callers, self.elements = [], set(), set(), []

    @tf.autograph.experimental.do_not_convert
    def __call__(self, x):
        if tf.executing_eagerly():
            self.values.append(np.asarray(x).tolist())
            self.threads.add(threading.current_thread())
            self.callers |= {frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe())}
            self.elements.append(eagerdbg.current_element())
        return tf.negative(tf.negative(x))


def numbers():
    return Dataset.range(4)


def summing(spy):
    return experimental.Reducer(lambda _: np.int64(0), lambda total, n: total + spy(n), lambda total: total)


USES = {
    "map": lambda spy: numbers().map(spy, num_parallel_calls=AUTOTUNE).prefetch(2),
    "filter": lambda spy: numbers().filter(lambda n: spy(n) > 1),
    "take_while": lambda spy: numbers().take_while(lambda n: spy(n) < 9),
    "flat_map": lambda spy: numbers().flat_map(lambda n: Dataset.range(spy(n))),
    "interleave": lambda spy: numbers().interleave(lambda n: Dataset.range(spy(n)), num_parallel_calls=2),
    "inner map": lambda spy: numbers().interleave(lambda n: Dataset.from_tensors(n).map(spy, 2), cycle_length=2),
    "scan": lambda spy: numbers().scan(np.int64(0), lambda total, n: (total + spy(n), total)),
    "key_func": lambda spy: numbers().group_by_window(lambda n: spy(n) % 2, lambda _, d: d.batch(2), 2),
    "reduce_func": lambda spy: numbers().group_by_window(lambda n: n, lambda key, d: d.take(spy(key)), 1),
    "window_size_func": lambda spy: numbers().group_by_window(lambda n: n, lambda _, d: d, None, lambda k: spy(k) + 1),
    "bucket": lambda spy: numbers().bucket_by_sequence_length(lambda n: tf.cast(spy(n), tf.int32), [2], [2, 2]),
    "rejection_resample": lambda spy: numbers().rejection_resample(lambda n: spy(n) % 2, [0.5] * 2, [0.5] * 2),
    "group_by_reducer": lambda spy: numbers().apply(experimental.group_by_reducer(lambda n: n % 2, summing(spy))),
    "map_and_batch": lambda spy: numbers().apply(experimental.map_and_batch(spy, 2)),
    "generator": lambda spy: Dataset.from_generator(lambda: map(spy, np.arange(4)), output_signature=INT),
    "tf.function": lambda spy: numbers().map(tf.function(lambda n: spy(n), jit_compile=True)),
    "keras layer": lambda spy: numbers().map(keras.layers.Lambda(spy, output_shape=())),
    "py_function": lambda spy: numbers().map(lambda n: tf.py_function(spy, [n], tf.int64)),
    "under ignore_errors": lambda spy: numbers().map(spy).ignore_errors(),
}


def assert_ran_here(spy, caller):
    assert spy.values == [0, 1, 2, 3]
    assert spy.threads == {threading.current_thread()}
    assert caller in spy.callers


@pytest.mark.parametrize("use", USES)
def test_each_function_runs_once_per_element_under_the_callers_frames_and_is_recorded(debugging, use):
    spy = Spy()
    dataset = USES[use](spy)
    assert spy.values == []

    def my_loop():
        for _ in dataset:
            pass

    trace = recorded(my_loop)
    assert_ran_here(spy, "my_loop")
    assert [op.file for op in ops_of(trace, "Neg")] == [__file__] * 8
    assert all(op.element is not None for op in ops_of(trace, "Neg"))


def test_reduce_runs_its_function_here_and_knows_the_sources(debugging):
    spy = Spy()

    def my_reduce():
        return numbers().reduce(np.int64(0), lambda total, n: total + spy(n))

    assert my_reduce() == 6
    assert_ran_here(spy, "my_reduce")
    assert [element.sources[0].index for element in spy.elements] == [0, 1, 2, 3]


def small_model(**options):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model


def training_data(spy):
    return numbers().map(spy).map(lambda n: (tf.cast([n], tf.float32), 1.0)).batch(2).prefetch(AUTOTUNE)


def mirrored():
    return two_replicas()


def fit_mirrored(dataset):
    with mirrored().scope():
        small_model().fit(dataset, verbose=0, shuffle=False)


CONSUMERS = {
    "as_numpy_iterator": lambda dataset: list(dataset.as_numpy_iterator()),
    "get_single_element": lambda dataset: dataset.batch(9).get_single_element(),
    "fit": lambda dataset: small_model().fit(dataset, verbose=0, shuffle=False),
    "strategy": lambda dataset: list(mirrored().experimental_distribute_dataset(dataset)),
    "strategy from function": lambda dataset: list(mirrored().distribute_datasets_from_function(lambda _: dataset)),
}


PULLS_IN_THE_STEP = "its compiled step pulls the batch, on a thread of TensorFlow's"


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_functions_run_here_under_every_consumer(debugging, consumer):
    if consumer == "fit" and IS_KERAS_3_5:
        pytest.skip(PULLS_IN_THE_STEP)
    spy = Spy()

    def my_consumer():
        CONSUMERS[consumer](training_data(spy))

    my_consumer()
    assert_ran_here(spy, "my_consumer")


@pytest.mark.skipif(IS_KERAS_3_5, reason=PULLS_IN_THE_STEP)
def test_functions_run_here_under_a_distributed_fit(debugging):
    spy = Spy()
    fit_mirrored(training_data(spy))
    assert spy.values[-4:] == [0, 1, 2, 3]
    assert spy.threads == {threading.current_thread()}


@pytest.mark.parametrize("compiled", [False, True])
def test_replicas_get_the_same_batches_as_with_the_mode_off(compiled):
    def per_replica():
        strategy = mirrored()
        dataset = Dataset.range(9).map(lambda n: (n, tf.ragged.range([n]))).batch(4)
        iterator = iter(strategy.experimental_distribute_dataset(dataset))
        step = lambda it: strategy.experimental_local_results(next(it))  # noqa: E731
        return repr([(tf.function(step) if compiled else step)(iterator) for _ in range(3)])

    expected = per_replica()
    with eagerdbg.debug_mode():
        assert per_replica() == expected


def test_a_compiled_consumer_stays_traced_with_static_shapes(debugging):
    spy, shapes = Spy(), []

    @tf.function
    def total(dataset):
        result = tf.constant(0, tf.int64)
        for batch in dataset:
            shapes.append((batch.shape, tf.executing_eagerly()))
            result += tf.reduce_sum(batch)
        return result

    dataset = numbers().map(spy).batch(2, drop_remainder=True)
    trace = recorded(lambda: total(dataset), functions="opaque")
    assert shapes == [([2], False)]
    assert spy.values == [0, 1, 2, 3]
    assert [op.element.sources[0].index for op in ops_of(trace, "Neg")] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert [len(op.element.rows) for op in ops_of(trace, "IteratorGetNext")] == [2, 2]


def test_fit_with_several_steps_per_execution(debugging):
    spy = Spy()
    small_model(steps_per_execution=2).fit(training_data(spy), verbose=0, shuffle=False)
    assert spy.values == [0, 1, 2, 3]


def eager_options():
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_warm_start = options.experimental_slack = True
    options.experimental_optimization.map_parallelization = options.experimental_optimization.inject_prefetch = True
    return options


@pytest.mark.parametrize(
    "rest",
    [
        lambda d: d.prefetch(9).map(lambda n: n, num_parallel_calls=9).prefetch(AUTOTUNE),
        lambda d: d.batch(1, num_parallel_calls=4).with_options(eager_options()),
        lambda d: d.interleave(lambda n: Dataset.range(2), cycle_length=4, num_parallel_calls=4),
        lambda d: d.apply(experimental.parallel_interleave(lambda n: Dataset.range(2), cycle_length=4)),
        lambda d: d.apply(experimental.map_and_batch(lambda n: n, 1, num_parallel_calls=4)),
        lambda d: d.apply(experimental.prefetch_to_device("CPU:1")),
        lambda d: tf.data.TextLineDataset(d.map(lambda _: "lines.txt"), num_parallel_reads=4),
        lambda d: tf.distribute.OneDeviceStrategy("CPU:0").experimental_distribute_dataset(d.batch(1)),
    ],
)
def test_one_next_does_the_work_of_one_element(debugging, rest, tmp_path):
    (tmp_path / "lines.txt").write_text("a\nb\n")
    spy = Spy()
    iterator = iter(rest(Dataset.range(50).map(spy, num_parallel_calls=8)))
    assert spy.values == []
    next(iterator)
    threading.Event().wait(0.05)
    assert spy.values == [0]


def test_threads_that_iterate_at_once_each_run_their_own_functions(debugging):
    spies = [Spy() for _ in range(3)]
    datasets = [Dataset.range(30).scan(0, lambda state, n, spy=spy: (state, spy(n))) for spy in spies]
    threads = [threading.Thread(target=list, args=(dataset,)) for dataset in datasets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [spy.threads for spy in spies] == [{thread} for thread in threads]


def test_a_function_can_itself_iterate_a_pipeline(debugging):
    def total(n):
        return Dataset.range(n).scan(0, lambda s, m: (s, m)).reduce(np.int64(0), lambda a, b: a + b)

    assert values(Dataset.range(4).flat_map(lambda n: Dataset.from_tensors(total(n)))) == [0, 0, 1, 3]


def test_a_service_stage_runs_locally_with_a_notice(debugging, capsys):
    spy = Spy()
    service = experimental.service.distribute("parallel_epochs", "grpc://localhost:1")
    assert values(numbers().map(spy).apply(service)) == [0, 1, 2, 3]
    assert_ran_here(spy, "values")
    assert "tf.data service stage" in capsys.readouterr().err


@pytest.mark.parametrize("use", [lambda d: d, lambda d: d.batch(2), lambda d: d.map(lambda n: n)])
def test_a_dataset_from_before_the_switch_gets_one_warning(use):
    earlier = numbers().map(lambda n: n + 1)
    eagerdbg.enable_debug_mode()
    with pytest.warns(eagerdbg.NotDebuggedWarning, match="not being debugged") as caught:
        list(use(earlier))
        list(use(earlier))
    assert len(caught) == 1


def test_fit_on_arrays_gives_the_same_weights_and_no_warning():
    def train():
        keras.utils.set_random_seed(0)
        model = small_model()
        model.fit(np.arange(9.0)[:, None], np.ones(9), batch_size=2, epochs=2, verbose=0)
        return np.concatenate([w.ravel() for w in model.get_weights()]).tolist()

    expected = train()
    with eagerdbg.debug_mode():
        assert train() == expected


def test_building_prints_nothing_and_does_not_stop(debugging, capsys, caplog, monkeypatch):
    stops = []
    monkeypatch.setattr("sys.breakpointhook", lambda: stops.append(1))

    def chatty(n):
        print(f"value {n}")
        logging.getLogger().error("logged %s", n)
        breakpoint()
        return n

    dataset = Dataset.range(2).map(chatty)
    assert (capsys.readouterr().out, caplog.messages, stops) == ("", [], [])
    list(dataset)
    assert (capsys.readouterr().out, len(caplog.messages), stops) == ("value 0\nvalue 1\n", 2, [1, 1])


def raise_if_large(x):
    if x > 100:
        raise KeyError(f"too large: {x}")
    return x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.numpy() + 1, [1, 2, 3, 4]),
        (lambda x: np.cumsum(np.arange(x)), [[], [0], [0, 1], [0, 1, 3]]),
        (lambda x: f"{x:03d}", [b"000", b"001", b"002", b"003"]),
        (raise_if_large, [0, 1, 2, 3]),
    ],
)
def test_code_that_cannot_be_traced_works_with_one_warning(debugging, function, expected):
    with pytest.warns(eagerdbg.UntraceableWarning, match="would fail with debug mode off") as caught:
        assert values(numbers().map(function)) == expected
    assert len(caught) == 1


@untraceable
@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: numbers().filter(lambda n: n.numpy() > 1), [2, 3]),
        (
            lambda: numbers().flat_map(lambda n: Dataset.from_tensor_slices(["a"] * n.numpy() + ["b"])).take(3),
            [b"b", b"a", b"b"],
        ),
        (
            lambda: numbers().scan(0, lambda total, n: (total.numpy() + n.numpy(), str(total.numpy()))),
            [b"0", b"0", b"1", b"3"],
        ),
        (
            lambda: numbers().group_by_window(lambda n: n.numpy() % 2, lambda k, d: d.batch(k.numpy() + 1), 2),
            [[0], [2], [1, 3]],
        ),
        (
            lambda: numbers().interleave(lambda n: Dataset.range(n).map(lambda m: m.numpy() * 1.5), 1),
            [0, 0, 1.5, 0, 1.5, 3],
        ),
        (lambda: Dataset.from_tensors(numbers().reduce(0, lambda total, n: total + n.numpy())), [6]),
    ],
)
def test_every_kind_of_function_may_be_untraceable(debugging, build, expected):
    assert values(build()) == expected


@untraceable
def test_finding_a_spec_loses_nothing_of_a_one_shot_generator(debugging, capsys):
    once, calls = iter(range(6)), []

    def double(n):
        calls.append(int(n.numpy()))
        print("called")
        return n * 2

    dataset = Dataset.from_generator(lambda: once, output_signature=INT).shuffle(1).map(double)
    dataset = dataset.map(lambda n: n.numpy() + 1)
    assert (calls, capsys.readouterr().out) == ([0], "")
    assert values(dataset.batch(4).map(lambda batch: batch.numpy().sum())) == [16, 20]


@untraceable
def test_finding_a_spec_leaves_shuffles_and_caches_alone():
    expected = values(Dataset.range(9).cache().shuffle(9, seed=1))
    eagerdbg.enable_debug_mode()
    assert values(Dataset.range(9).cache().shuffle(9, seed=1).map(lambda n: n.numpy())) == expected


@untraceable
def test_a_stated_spec_saves_the_extra_call(debugging):
    calls = []

    @eagerdbg.output_spec(tf.TensorSpec([2], tf.float32))
    def pair(n):
        calls.append(n.numpy())
        return np.array([n.numpy(), 1])

    dataset = numbers().map(pair)
    assert (dataset.element_spec, calls) == (tf.TensorSpec([2], tf.float32), [])
    assert values(dataset)[-1] == [3.0, 1.0]


@untraceable
def test_a_result_that_does_not_fit_the_sampled_spec_says_how_to_state_one(debugging):
    with pytest.raises(OutputSpecError, match=r"float64\[None\]: got float64\[2, 2\]") as caught:
        list(Dataset.range(1, 3).map(lambda n: np.ones([2] * n.numpy())))
    assert "output_spec" in notes(caught.value)


class Mine(Exception):
    pass


def fail_on_two(n):
    if tf.executing_eagerly() and n == 2:
        raise Mine("two")
    return n


@pytest.mark.parametrize("use", [use for use in USES if use != "under ignore_errors"])
def test_an_exception_keeps_its_type_and_ends_in_the_users_function(debugging, use):
    with pytest.raises(Mine, match="two") as caught:
        list(USES[use](tf.autograph.experimental.do_not_convert(fail_on_two)))
    assert caught.traceback[-1].name == "fail_on_two"
    assert __file__ in notes(caught.value)


@untraceable
@pytest.mark.parametrize("count", [1, 50])
def test_a_function_that_always_fails_does_so_when_iterated(debugging, count):
    dataset = Dataset.range(count).map(lambda n: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(dataset)


def test_a_failing_op_lands_on_the_users_line(debugging):
    def parse(text):
        return tf.strings.to_number(text)

    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(Dataset.from_tensor_slices(["1", "x"]).map(parse))
    assert caught.traceback[-1].name == "parse"


@untraceable
def test_stop_iteration_in_a_function_does_not_pass_for_the_end(debugging):
    with pytest.raises(tf.errors.InvalidArgumentError, match="raised StopIteration"):
        list(numbers().map(lambda n: next(iter([n][: 2 - n.numpy()]))))


def test_an_exception_keeps_its_type_through_a_compiled_consumer(debugging):
    iterator = iter(numbers().skip(2).map(tf.autograph.experimental.do_not_convert(fail_on_two)))
    with pytest.raises(Mine):
        tf.function(lambda it: next(it))(iterator)
    assert next(iterator) == 3


def test_the_switch():
    assert not eagerdbg.is_debug_mode_enabled()
    eagerdbg.enable_debug_mode()
    eagerdbg.enable_debug_mode()
    with eagerdbg.debug_mode():
        pass
    assert eagerdbg.is_debug_mode_enabled()
    eagerdbg.disable_debug_mode()
    assert not eagerdbg.is_debug_mode_enabled()
    spy = Spy()
    assert values(numbers().map(spy)) == [0, 1, 2, 3]
    assert spy.values == []
    assert eagerdbg.current_element() is None


def test_the_mode_cannot_be_enabled_in_a_graph():
    with tf.Graph().as_default(), pytest.raises(ValueError, match="eager"):
        eagerdbg.enable_debug_mode()
    assert not eagerdbg.is_debug_mode_enabled()


def test_a_dataset_stays_debugged_after_the_block_that_built_it():
    spy = Spy()
    with eagerdbg.debug_mode():
        dataset = USES["inner map"](spy)
    assert isinstance(dataset, Dataset)
    values(dataset)
    assert_ran_here(spy, "values")


def test_inner_datasets_are_freed_as_an_endless_pipeline_goes_on(debugging):
    alive = weakref.WeakSet()

    def inner(n):
        alive.add(spy := Spy())
        return Dataset.range(2).map(spy)

    iterator = iter(Dataset.counter().flat_map(inner))
    for _ in range(40):
        next(iterator)
    gc.collect()
    assert 1 <= len(alive) <= 2


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(5).repeat().flat_map(lambda n: Dataset.range(1).filter(lambda m: True)),
        lambda: Dataset.from_generator(lambda: [1], output_signature=tf.TensorSpec([], tf.int32)).repeat(),
        lambda: Dataset.range(5).repeat().map(tf.range).padded_batch(2),
    ],
)
def test_tensorflows_own_memory_stays_flat_on_an_endless_pipeline(debugging, build):
    class Heap(ctypes.Structure):
        _fields_ = (("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))

    heap = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc's count of allocated bytes")
    heap.restype = Heap
    iterator = iter(build())

    def bytes_after(count):
        for _ in range(count):
            next(iterator)
        gc.collect()
        return heap().in_use

    start = bytes_after(30)
    assert (bytes_after(100) - start) / 100 < 10_000


@untraceable
def test_finding_a_spec_loses_nothing_of_a_generator_in_an_inner_dataset(debugging):
    sources = [iter(range(3)), iter(range(10, 13))]

    def rows(n):
        yield from sources[n]

    dataset = Dataset.range(2).flat_map(lambda n: Dataset.from_generator(rows, tf.int64, args=[n]))
    assert values(dataset.map(lambda n: n.numpy() + 1).map(lambda n: n.numpy() * 2)) == [2, 4, 6, 22, 24, 26]


@untraceable
def test_the_extra_call_mutes_tf_print_and_warnings(debugging, capfd, recwarn):
    def chatty(n):
        tf.print("seen", n)
        sys.stdout.writelines(["out\n"])
        warnings.warn("careful", stacklevel=1)
        return n.numpy()

    dataset = Dataset.range(2).map(chatty)
    assert capfd.readouterr() == ("", "")
    assert not [warning for warning in recwarn if "careful" in str(warning.message)]
    list(dataset)
    assert capfd.readouterr() == ("out\nout\n", "seen 0\nseen 1\n")


@untraceable
@pytest.mark.parametrize("bad", [0, 2])
def test_sys_exit_waits_for_the_element_that_reaches_it(debugging, bad):
    def validate(n):
        if n == bad:
            sys.exit(3)
        return n

    iterator = iter(Dataset.range(4).map(validate).map(lambda n: n.numpy()))
    assert [int(next(iterator)) for _ in range(bad)] == list(range(bad))
    with pytest.raises(SystemExit, match="3"):
        next(iterator)


@untraceable
def test_inner_generators_built_on_one_line_keep_their_own_elements(debugging):
    def both(_):
        parts = [Dataset.from_generator(lambda start=start: [start, start + 1], tf.int64, []) for start in (0, 10)]
        return Dataset.zip(*parts)

    assert values(Dataset.range(1).flat_map(both).map(lambda a, b: a.numpy() + b.numpy())) == [10, 12]


@untraceable
def test_a_debuggers_trace_hook_sees_only_the_real_calls(debugging):
    def double(n):
        return n.numpy() * 2

    calls, before = [], sys.gettrace()
    sys.settrace(lambda frame, *_: calls.append(int(frame.f_locals["n"])) if frame.f_code is double.__code__ else None)
    try:
        list(Dataset.range(2).map(double))
    finally:
        sys.settrace(before)
    assert calls == [0, 1]


def test_one_helper_thread_serves_many_elements_and_leaves_with_the_mode():
    helpers = set()

    def look(state, n):
        helpers.update(each for each in threading.enumerate() if each.name == "eagerdbg-pull")
        return state, n

    with eagerdbg.debug_mode():
        assert len(list(tf.data.Dataset.range(50).scan(0, look))) == 50
    assert 1 <= len(helpers) <= 2 and not any(each.is_alive() for each in helpers)
