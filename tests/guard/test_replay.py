"""`eagerdbg replay`, in this process."""

import json
import linecache
import re
import shutil
import zipfile
from pathlib import Path

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import command, mirrored, notes, python, write
from support_guard import ROOT_LINE, ROW, Loop, X, Y, fault_of, guarding, lines_of, small_model, spoiled

import eagerdbg
from eagerdbg.errors import TraceError
from eagerdbg.replay import archive

GOLDEN = Path(__file__).parent / "golden"


def over_lines(loop, x, function=None):
    dataset = lines_of(x)
    for batch in (dataset if function is None else dataset.map(function)).batch(4):
        loop.step(*batch)


def normalize(x, y):
    return x / tf.reduce_sum(x), y


def fit_on_replicas():
    with mirrored().scope():
        model = small_model()
    model.fit(lines_of(spoiled(-1)).batch(4), verbose=0, shuffle=False)


def fit_in_tf_keras():
    model = small_model(tf_keras, lambda: tf_keras.layers.Dropout(0.3), steps_per_execution=5)
    model.fit(lines_of(spoiled(0)).batch(4).repeat(), steps_per_epoch=10, verbose=0)


def with_control_flow_and_a_table():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a\0", "b"], [1.0, -1.0]), 1.0)
    weight = tf.Variable(np.ones(2, ml_dtypes.bfloat16))

    @tf.function
    def step(words, sparse, ragged):
        with tf.GradientTape() as tape:
            total = table.lookup(words) * tf.sparse.reduce_sum(sparse) * tf.reduce_sum(ragged)
            for _ in tf.range(2):
                total *= tf.cast(weight, tf.float32) if tf.size(total) > 1 else 1.0
            loss = tf.reduce_sum(tf.sqrt(total))
        weight.assign_sub(tape.gradient(loss, weight) * 0.01)
        return loss

    for words in ["a\0", "a"], ["a\0", "b"]:
        step(tf.constant(words), tf.sparse.from_dense(X[:2]), tf.ragged.constant([[1.0], [2.0, 3.0]]))


FAULTS = {
    "a gradient": (lambda: over_lines(Loop(noise=0.1), spoiled(0)), {}),
    "a map function": (lambda: over_lines(Loop(), spoiled(0), normalize), {}),
    "a spike": (lambda: over_lines(Loop(), spoiled(1e4)), {"spike": 20}),
    "XLA": (lambda: Loop(jit_compile=True).run(spoiled(-1)), {}),
    "replicas": (fit_on_replicas, {}),
    "tf_keras": (fit_in_tf_keras, {}),
    "every kind of tensor": (with_control_flow_and_a_table, {}),
}


def moved(error):
    folder = shutil.move(error.trace_path, "moved")
    Path("rows.csv").unlink(missing_ok=True)
    return Path(folder)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_replay_from_the_folder_alone_says_what_the_guard_did_and_shrinks_to_a_script(fault):
    run, options = FAULTS[fault]
    folder = moved(fault_of(run, **options))
    expected = command("why", folder, "--json").json
    replayed = command("replay", folder, "--json", "--shrink")
    for key in "status", "summary", "file", "line", "code", "rows", "sources", "batch", "built_at":
        assert replayed.json[key] == expected[key], replayed.json["cause"]
    assert replayed.status == 1 and expected["status"] == "found"
    origin = expected["origin"]["name"]
    assert eagerdbg.load().path.samefile(replayed.json["trace"])
    assert command("pt", origin, "--json").status == 0
    assert replayed.json["kept_rows"] == ([] if fault == "every kind of tensor" else [2])
    assert replayed.json["script_fails"], replayed.err


@pytest.mark.skipif("config.getoption('--gpu')", reason="a GPU raises no error for a label")
def test_the_shrunk_script_needs_no_eagerdbg_and_fails_on_the_error_of_its_one_row():
    loop = Loop()
    loop.loss = lambda x, y: loop.scale * tf.reduce_sum(tf.gather(loop.kernel, tf.cast(x[:, 0], tf.int32)))
    loop.apply = lambda gradients: loop.scale.assign_sub(gradients[0] * 0.01)
    with pytest.raises(tf.errors.InvalidArgumentError) as caught, guarding():
        over_lines(loop, spoiled(7))
    assert "batch and the trace are in" in notes(caught.value)
    replayed = command("replay", "--shrink", "--json")
    assert replayed.json["script_fails"], replayed.err
    script = Path(replayed.json["script"])
    assert (
        np.load(script.with_suffix(".npz"))["batch_0"].tolist() == [[7, 7, 7]] and "eagerdbg" not in script.read_text()
    )
    result = python(script)
    assert result.returncode == 1 and "= 7 is not in [0, 3)" in result.stderr


@pytest.fixture
def folder():
    return moved(fault_of(lambda: over_lines(Loop(), spoiled(-1))))


def test_the_python_function_gives_the_finding_and_a_trace_that_diff_finds_equal(folder):
    finding = eagerdbg.replay(folder)
    assert (finding.line, finding.origin.step, finding.sources[0].index) == (ROOT_LINE, 7, ROW)
    assert finding.origin.inputs[0].value()[2].tolist() == pytest.approx([-1] * 3, abs=0.5)
    assert not eagerdbg.diff(folder, eagerdbg.load())
    assert linecache.getline(finding.file, ROOT_LINE).strip() == finding.code


@pytest.mark.parametrize(
    ("what", "stops"), [("nan", 1), (f"support_guard.py:{ROOT_LINE}", 3), ("MatMul", 3), ("99999", 0)]
)
def test_breakpoints(folder, what, stops, monkeypatch):
    seen = []
    monkeypatch.setattr("eagerdbg.debugger.stops.stop_at", seen.append)
    status, _, err = command("replay", folder, "--break", what)
    assert (status, len(seen), "no op matched" in err) == (1, stops, not stops)


def test_a_step_that_calls_python_inside_a_nested_function_needs_trust():
    loop = Loop()
    double = tf.function(lambda x: tf.ensure_shape(tf.numpy_function(lambda x: x * 2, [x], tf.float32), x.shape))
    loss = loop.loss
    loop.loss = lambda x, y: loss(tf.stop_gradient(double(x)), y)
    folder = moved(fault_of(lambda: loop.run(spoiled(-1))))
    status, out, err = command("replay", folder)
    assert (status, out) == (2, "") and "the op PyFunc, which calls Python" in err and err.count("\n") == 1
    assert eagerdbg.replay(folder, trust=True).line == ROOT_LINE


@pytest.mark.parametrize(
    ("harm", "op_type"),
    [
        (lambda: tf.io.write_file("written", "x"), "WriteFile"),
        (lambda: tf.print(tf.io.read_file(__file__)), "ReadFile"),
        (lambda: tf.print("x", output_stream="file://written"), "PrintV2"),
    ],
)
def test_a_step_that_touches_files_is_refused(harm, op_type):
    loop = Loop()
    apply = loop.apply
    loop.apply = lambda gradients: (harm(), apply(gradients))
    folder = moved(fault_of(lambda: loop.run(spoiled(-1))))
    Path("written").unlink(missing_ok=True)
    with pytest.raises(TraceError, match=f"the op {op_type}, which"):
        eagerdbg.replay(folder)
    assert eagerdbg.replay(folder, trust=True).line == ROOT_LINE and not Path("written").exists()


def test_a_map_function_that_prints_to_a_file_is_refused_and_with_trust_prints_nothing():
    def printing(x, y):
        tf.print(x, output_stream="file://printed")
        return normalize(x, y)

    folder = moved(fault_of(lambda: over_lines(Loop(), spoiled(0), printing)))
    Path("printed").unlink()
    for way in [], ["--shrink"], ["--break", "nan"]:
        status, _, err = command("replay", folder, *way)
        assert status == 2 and "the op PrintV2, which has output_stream='file://printed'" in err
    assert eagerdbg.replay(folder, trust=True).origin.type == "RealDiv" and not Path("printed").exists()


def test_a_step_that_cannot_be_run_here_or_goes_well_here_is_no_answer(folder):
    vocabulary = Path(write("vocabulary.csv", "a,5\nb,3\nc,2\n"))
    loop = Loop()
    loss = loop.loss

    def sampled_loss(x, y):
        sampled = tf.random.fixed_unigram_candidate_sampler([[0]], 1, 2, False, 3, vocab_file=str(vocabulary))[0]
        return loss(x, y) + tf.cast(sampled[0], tf.float32)

    loop.loss = sampled_loss
    sampling = fault_of(lambda: loop.run(spoiled(-1))).trace_path
    vocabulary.unlink()
    status, _, err = command("replay", sampling)
    assert status == 2 and "FixedUnigramCandidateSampler, which has vocab_file='vocabulary.csv'" in err
    result = command("replay", sampling, "--trust", "--json")
    assert (result.status, result.json["summary"]) == (3, "step 7 cannot be run on this machine")

    def make_healthy(index):
        batch, _ = index["arguments"]
        index["tensors"][index["inputs"][batch]["tensor"]].update(dtype="float32", blob=ones)

    with zipfile.ZipFile(folder / "step.zip", "a") as step:
        ones = len(step.namelist())
        step.writestr(f"blobs/{ones}", np.ones((4, 3), np.float32).tobytes())
    rewritten(folder, make_healthy)
    result = command("replay", folder, "--json")
    assert (result.status, result.json["status"]) == (3, "unknown")


def rewritten(folder, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(folder / "step.zip") as old:
        members = {name: old.read(name) for name in old.namelist()}
    index = json.loads(members["step.json"])
    change(index)
    with zipfile.ZipFile(folder / "step.zip", "w", compression) as new:
        for name, data in (members | {"step.json": json.dumps(index)}).items():
            new.writestr(name, data)


def test_a_damaged_step_gives_one_line(folder):
    path = folder / "step.zip"
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b'"functions"')] ^= 1

    def refusal():
        status, out, err = command("replay", folder)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        path.write_bytes(whole)
        return err

    for damaged in b"", whole[: len(whole) // 2], whole[:-1], flipped:
        path.write_bytes(damaged)
        assert "is damaged or cut" in refusal()
    for change in (
        lambda index: index.pop("inputs"),
        lambda index: index["inputs"].pop(),
        lambda index: index.update(graph=1),
        lambda index: index.update(arguments=[99]),
        lambda index: index["tensors"][0].update(shape=[2**40]),
        lambda index: index["tensors"][0].update(blob="../../outside"),
        lambda index: index["tensors"][0].update(dtype="resource"),
        lambda index: index["shares"][0].update(tag="{"),
        lambda index: index["pipeline"].pop("steps"),
    ):
        rewritten(folder, change)
        assert "damaged" in refusal()
    rewritten(folder, lambda index: None, zipfile.ZIP_DEFLATED)
    assert "compressed" in refusal()
    rewritten(folder, lambda index: index.update(version=archive.VERSION + 1))
    assert "needs a later release" in refusal()
    with path.open("r+b") as file:
        file.truncate(archive.MAX_BYTES + 1)
    assert "at most 32 GiB" in refusal()


def test_a_folder_with_no_saved_step_says_so():
    error = fault_of(lambda: Loop(compiled=False).run(spoiled(-1)))
    for folder in error.trace_path, shutil.copytree(GOLDEN / "no_step", "released"):
        status, _, err = command("replay", folder)
        assert status == 2 and "holds no saved step" in err
        assert command("why", folder, "--json").json["origin"]["type"] == "Sqrt"


def test_the_golden_files_name_no_machine():
    for path in GOLDEN.glob("*/*.*"):
        assert path.suffix == ".pyc" or not re.search(rb"/(home|root|tmp|work|Users|opt|usr)/", path.read_bytes())


def test_an_element_that_was_saved_in_format_2_replays():
    finding = eagerdbg.replay(GOLDEN / "element_format_2")
    assert (finding.origin.type, finding.line, finding.proved) == ("DecodeCSV", 8, True)
    assert str(finding.sources[0]) == "rows.csv, line 6"


@pytest.mark.parametrize("version", [1, 2])
def test_a_step_that_was_saved_in_each_format_replays(version):
    finding = eagerdbg.replay(GOLDEN / f"step_format_{version}")
    assert (finding.origin.name, finding.origin.step, finding.line) == ("normalize/RealDiv_0", 2, 9)
    assert finding.code == "return row / tf.reduce_sum(row)" and str(finding.sources[0]) == "rows.csv, line 6"


@pytest.mark.parametrize(("first", "onset"), [(120, "from step 12[0-9]"), (190, "from step 19[0-9]")])
def test_weights_that_diverged_accuse_no_row_and_the_replay_agrees(first, onset):
    def run():
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile(optimizer := keras.optimizers.SGD(0.01), "mse")
        for step in range(400):
            optimizer.learning_rate = 0.01 if step < first else 1.0
            model.train_on_batch(X[:8], Y[:8])

    finding = fault_of(run).finding
    assert re.match(f"the weights diverged {onset},", finding.summary) and finding.sources == ()
    assert eagerdbg.replay().summary == finding.summary
