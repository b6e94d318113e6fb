"""A family of stages says all about itself, and the runners know none by name."""

import ast
import pathlib

import numpy as np
import pytest
import tensorflow as tf
from support_ids import Dataset, failure_of, flat, indices, places
from tensorflow.python.data.experimental.ops import testing

import eagerdbg
from eagerdbg import data_mode
from eagerdbg._tf.data import stage_table
from eagerdbg.data_mode.compiled import saved, sources
from eagerdbg.data_mode.pipeline import stage
from eagerdbg.data_mode.pipeline.label import blame_of
from eagerdbg.op_callbacks.thread_state import this_thread

FOLDER = pathlib.Path(data_mode.__file__).parent
NAMES = {*stage_table.STAGES, *stage_table.methods_by_op()}


def test_each_method_that_tensorflow_has_a_name_for_has_a_class_in_one_family():
    assert set(stage.classes) == set(stage_table.STAGES)
    for method, classes in stage.classes.items():
        assert classes[0].matches.__func__ is stage.Stage.matches.__func__, method
        assert all(cls.__module__.startswith("eagerdbg.data_mode.stages.") for cls in classes)


def stage_names_in(source):
    """Strings that are a method or a dataset op, and the dataset ops that are called."""
    tree = ast.parse(source)
    # These are the words of a saved step, some of which are methods too.
    tree.body = [node for node in tree.body if getattr(node, "name", None) != "How"]
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node.value in NAMES:
            found.append(node.value)
        if isinstance(node, ast.Attribute) and node.attr in stage_table.methods_by_op():
            found.append(node.attr)
        if isinstance(node, ast.ImportFrom) and "data_mode.stages" in node.module:
            found.append(node.module)
    return found


@pytest.mark.parametrize("folder", ["pipeline", "eager", "compiled", "check"])
def test_a_runner_knows_no_stage_by_name(folder):
    files = list((FOLDER / folder).glob("*.py"))
    found = {file.name: stage_names_in(file.read_text()) for file in files}
    # Python's own module of that name.
    if folder == "eager":
        found["divergence.py"].remove("random")
    assert len(files) > 4 and {name: names for name, names in found.items() if names} == {}


def test_the_search_for_names_finds_each_way_to_name_a_stage():
    source = "from eagerdbg.data_mode.stages.zip import Zip\nif method == 'shuffle': tf.raw_ops.TakeDataset()"
    assert sorted(stage_names_in(source)) == ["TakeDataset", "eagerdbg.data_mode.stages.zip", "shuffle"]


def root(x):
    return tf.sqrt(x)


def slept():
    values = np.array([1.0, 4.0, -1.0, 9.0], np.float32)
    return Dataset.from_tensor_slices(values).apply(testing.sleep(1)).map(root).batch(2)


def sources_of_second_batch():
    """As debug mode, the guard and a saved step name them."""
    with eagerdbg.debug_mode():
        in_debug_mode = [this_thread.delivered[1] for _ in slept()][1]
    with sources.hooks:
        batch = sources.find(flat(list(slept())[1]))
        data = saved.save(batch) if isinstance(batch, sources.Batch) else batch
    made_again = data if isinstance(data, sources.Unknown) else saved.run(data)[0]
    return [indices(tag) for tag in (in_debug_mode, batch.tag, made_again.tag)]


def test_a_new_kind_of_stage_is_one_class_and_one_row_of_tensorflows_names(monkeypatch):
    assert sources_of_second_batch() == [[None, None], [None], [None]]

    names = stage_table.Names("SleepDataset", "experimental.ops.testing._SleepDataset")
    monkeypatch.setitem(stage_table.STAGES, "sleep", names)
    monkeypatch.setitem(stage.classes, "sleep", [])

    class Sleep(stage.Stage):
        methods = ("sleep",)
        keeps_count = True

    assert sources_of_second_batch() == [[2, 3]] * 3
    report = eagerdbg.check_dataset(slept, quiet=True)
    assert [(problem.kind, problem.sources[0].index) for problem in report.problems] == [("non_finite", 2)]
    assert [summary.name for summary in report.stages] == ["from_tensor_slices", "sleep", "map(root)", "batch"]


PHOTOS = [f"photos/{row}.txt" for row in range(8)]
MASKS = [f"masks/{row}.txt" for row in range(8)]
PAIRS = {
    "tuple": lambda: Dataset.from_tensor_slices((PHOTOS, ["cat"] * 8, MASKS)).map(lambda a, _, b: (a, b)),
    "dict": lambda: Dataset.from_tensor_slices({"a": PHOTOS, "b": MASKS}).map(lambda row: (row["a"], row["b"])),
    "matrix": lambda: Dataset.from_tensor_slices(np.array([PHOTOS, MASKS]).T).map(lambda row: (row[0], row[1])),
}


@pytest.mark.parametrize("layout", PAIRS)
def test_each_file_of_a_row_can_be_named_by_debug_mode_the_guard_and_check(layout):
    for name in PHOTOS + MASKS:
        tf.io.write_file(name, "not a number" if name == MASKS[5] else "1")

    def load(photo, mask):
        return tf.strings.to_number(tf.io.read_file(photo)), tf.strings.to_number(tf.io.read_file(mask))

    def build():
        return PAIRS[layout]().map(load).batch(2)

    expected = [(PHOTOS[5], 5), (MASKS[5], 5)]
    with eagerdbg.debug_mode(), pytest.raises(tf.errors.InvalidArgumentError) as raised:
        list(build())
    # These two try which of the row's files it is.
    assert places(blame_of(raised.value).tag) == expected[1:]
    with sources.hooks:
        assert places(failure_of(build()).tag) == expected[1:]
    (problem,) = eagerdbg.check_dataset(build, quiet=True).problems
    assert [(source.file, source.index) for source in problem.sources] == expected


def test_a_stage_inside_a_tf_function_keeps_its_sources_when_the_graph_computes_its_settings(debugging):
    pathlib.Path("a.csv").write_text("1\n2\n")
    seen = []

    def look(*element):
        if current := eagerdbg.current_element():
            seen.append([(source.file, source.index) for source in current.sources])
        return element

    @tf.function
    def run():
        lines = tf.data.experimental.CsvDataset("a.csv", [tf.int32])
        feature = tf.io.FixedLenFeature([], tf.float32, default_value=1.5)
        parse = tf.data.experimental.parse_example_dataset({"a": feature})
        records = Dataset.from_tensor_slices([b"", b""]).batch(2).apply(parse)
        return lines.map(look).batch(2).get_single_element(), records.map(look).get_single_element()

    run()
    assert sorted(seen, key=str) == [[("a.csv", 0)], [("a.csv", 1)], [(None, 0), (None, 1)]]
