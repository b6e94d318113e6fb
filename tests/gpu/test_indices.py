"""Labels and ids out of range, which neither a GPU's kernels nor XLA raise on."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import command, recorded, this_line
from support_gpu import on_laptop
from support_guard import ROOT_LINE, ROW, X, Y, answer, fault_of, root, spoiled

import eagerdbg
from eagerdbg.analysis.why.causes.cause import Fix

with_and_without_xla = pytest.mark.parametrize("jit_compile", ["auto", False])


def fit(model, x, y):
    model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(4), shuffle=False, verbose=0)


def trace_of(program):
    with eagerdbg.debug_mode():
        return recorded(program, functions="traced")


def classify(jit_compile):
    labels = np.arange(48) % 3
    labels[ROW] = 3
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=jit_compile)
    fit(model, X, labels)


@with_and_without_xla
def test_a_label_that_gives_nan_is_named_with_its_row_and_the_fix(jit_compile):
    trace = trace_of(lambda: classify(jit_compile))
    for finding in fault_of(lambda: classify(jit_compile)).finding, eagerdbg.why(trace):
        assert finding.cause == "a label value of 3 is out of range: the model has 3 classes, 0 to 2"
        assert (finding.fix, [source.index for source in finding.sources]) == (Fix.LABEL_RANGE, [ROW])
        assert [note for note in finding.notes if note.kind == "index_out_of_range"] == []
    problem = eagerdbg.diagnose(trace).problems[0]
    assert (problem.kind, problem.step, problem.sources) == ("index_out_of_range", 7, finding.sources)


def embed(x, library=keras, **options):
    """The ids of rows 9 and 30 are past the table."""
    ids = np.arange(96, dtype="int32").reshape(48, 2) % 10
    ids[[9, ROW], 1] = 10
    inputs = [library.Input((2,), dtype="int32"), library.Input((3,))]
    embedded = library.layers.Embedding(10, 3)(inputs[0])
    roots = library.layers.Lambda(lambda pair: root(pair[0], tf.exp(pair[1][:, 1])), (3,))([inputs[1], embedded])
    model = library.Model(inputs, library.layers.Dense(1)(roots))
    model.compile("sgd", "mse", **options)
    fit(model, (ids, x), Y)


EMBEDDING_LINE = embed.__code__.co_firstlineno + 5


@pytest.mark.parametrize(("library", "jit_compile"), [(keras, "auto"), (keras, False), (tf_keras, False)])
def test_diagnose_names_the_embedding_and_the_row_once(library, jit_compile):
    problems = eagerdbg.diagnose(trace_of(lambda: embed(X, library, jit_compile=jit_compile))).problems
    (problem,) = [problem for problem in problems if problem.kind == "index_out_of_range"]
    assert (problem.certainty, problem.line, problem.step) == ("certain", EMBEDDING_LINE, 2)
    assert problem.message.startswith("index 10 is not in [0, 10)")
    assert [source.index for source in problem.sources] == [9]


@with_and_without_xla
def test_an_id_out_of_range_does_not_hide_the_nan(jit_compile):
    error = fault_of(lambda: embed(spoiled(-1), jit_compile=jit_compile))
    assert answer(error) == ("found", 7, "Sqrt", ROOT_LINE, [ROW])
    (note,) = [note for note in error.finding.notes if note.kind == "index_out_of_range"]
    assert note.message.startswith("index 10 is not in [0, 10)") and note.line == EMBEDDING_LINE


def test_each_table_at_one_line_has_its_own_size():
    tables = [tf.Variable(tf.ones([size, 2])) for size in (9, 3, 9)]

    def look_up(ids):
        return [tf.gather(table, [index]) for table, index in zip(tables, ids, strict=True)]

    line = this_line() - 2
    assert eagerdbg.diagnose(recorded(lambda: look_up([8, 2, 8]))).problems == ()
    (problem,) = eagerdbg.diagnose(recorded(lambda: [look_up([8, n // 5, 8]) for n in range(16)])).problems
    assert problem.message.startswith("index 3 is not in [0, 3)") and problem.line == line


REPLAYS = """
import contextlib, sys
from eagerdbg import cli
for folder in sys.argv[1:]:
    with open(f"{folder}/answer.json", "w") as file, contextlib.redirect_stdout(file):
        status = cli.main(["replay", folder, "--json"])
    print(status)
"""


def without_the_fact(folder):
    """As a release saved it that did not note what the kernels let pass."""
    with zipfile.ZipFile(folder / "step.zip") as old:
        members = {name: old.read(name) for name in old.namelist()}
    index = json.loads(members["step.json"])
    assert index.pop("passes_indices")
    copy = folder.with_name("earlier")
    copy.mkdir()
    with zipfile.ZipFile(copy / "step.zip", "w") as new:
        for name, data in (members | {"step.json": json.dumps(index)}).items():
            new.writestr(name, data)
    return copy


def test_a_laptop_replays_the_nan_and_does_not_take_its_own_error_for_the_cause():
    programs = [
        lambda: classify(jit_compile=False),
        lambda: embed(spoiled(-1), jit_compile=False),
        lambda: embed(spoiled(-1), tf_keras),
    ]
    errors = [fault_of(program) for program in programs]
    earlier = without_the_fact(errors[1].trace_path)
    result = on_laptop("-c", REPLAYS, *(error.trace_path for error in errors), earlier)
    assert result.stdout.split() == ["1", "1", "1", "3"], result.stderr
    for error in errors:
        replayed = json.loads((error.trace_path / "answer.json").read_text())
        expected = command("why", error.trace_path, "--json").json
        for key in "summary", "line", "cause", "sources", "notes":
            assert replayed[key] == expected[key]
    refused = json.loads((earlier / "answer.json").read_text())
    assert refused["summary"] == "step 7 cannot be run on this machine" and "= 10 is not in [0, 10)" in refused["cause"]
