import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import command, write

import eagerdbg
from eagerdbg.data_mode.check import walk

Dataset = tf.data.Dataset


def check(build, **options):
    return eagerdbg.check_dataset(build, quiet=True, **options)


def kinds(build):
    return [problem.kind for problem in check(build).problems]


def test_the_stage_table_has_specs_counts_and_times(capsys):
    report = eagerdbg.check_dataset(lambda: Dataset.range(10).filter(lambda n: n > 2).batch(4))
    assert [(s.name, s.elements_in, s.elements_out, s.spec) for s in report.stages] == [
        ("range", None, 10, "int64[]"),
        ("filter(<lambda>)", 10, 7, "int64[]"),
        ("batch", 7, 2, "int64[None]"),
    ]
    assert report.stages[1].seconds > 0
    assert report.ok and report.complete
    assert "No problems. The pipeline gave 2 elements." in capsys.readouterr().out
    assert not eagerdbg.is_debug_mode_enabled()


@pytest.mark.parametrize("batch_first", [False, True])
def test_every_bad_element_is_listed_once_at_the_stage_that_made_it(batch_first):
    Path("n.txt").write_text("1\nx\n0\n4\nnan\n6\n7\n8\ny\n")

    def build():
        numbers = tf.data.TextLineDataset("n.txt").map(tf.strings.to_number).ignore_errors().repeat(2)
        return numbers.batch(2).map(tf.math.log) if batch_first else numbers.map(tf.math.log).batch(2)

    assert sorted((p.sources[0].index, p.kind, p.stage) for p in check(build).problems) == [
        (1, "dropped", "map(string_to_number)"),
        (2, "non_finite", "map(log)"),
        (4, "non_finite", "map(string_to_number)"),
        (8, "dropped", "map(string_to_number)"),
    ]


def test_the_walk_goes_on_after_an_error():
    report = check(lambda: Dataset.from_tensor_slices(["x", "1", "y", "2"]).map(tf.strings.to_number).shuffle(4))
    assert [(p.kind, p.sources[0].index) for p in report.problems] == [("error", 0), ("error", 2)]
    assert report.elements == 2


def noise(_):
    return tf.random.uniform([])


def seeded(build):
    def build_under_seed():
        tf.random.set_seed(1)
        return build()

    return build_under_seed


def with_generator():
    rng = tf.random.Generator.from_seed(1)
    return Dataset.range(5).map(lambda _: rng.normal([]))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: Dataset.range(5).map(lambda _: np.random.rand()), ["frozen_randomness"]),
        (lambda: Dataset.range(5).map(lambda n: n.numpy()), ["debug_only"]),
        (lambda: Dataset.range(5).map(noise, num_parallel_calls=2), ["parallel_random"]),
        (lambda: Dataset.range(5).map(noise).cache(), ["same_every_epoch"]),
        (lambda: Dataset.range(5).map(lambda n: tf.random.stateless_normal([], [n, 0])), ["same_every_epoch"]),
        (seeded(lambda: Dataset.range(5).map(noise)), ["same_every_epoch"]),
        (seeded(lambda: Dataset.range(5).map(noise).repeat(2)), []),
        (lambda: Dataset.range(5).cache().map(noise), []),
        (lambda: Dataset.range(5).map(lambda n: n + 1, num_parallel_calls=2), []),
        (lambda: Dataset.range(4).map(lambda n: tf.ragged.range([n])).batch(2).unbatch().window(2), []),
        (with_generator, []),
    ],
)
def test_faults_that_only_show_with_the_mode_off(build, expected):
    assert kinds(build) == expected


def test_the_walk_is_bounded():
    endless = check(Dataset.counter)
    assert (endless.elements, endless.complete) == (1000, False)
    assert check(lambda: Dataset.range(9), limit=4).elements == 4
    assert check(lambda: Dataset.range(3).repeat(), limit=7).elements == 7
    assert check(lambda: Dataset.range(4), limit=4).complete
    assert check(lambda: Dataset.from_tensor_slices(["1", "2", "x"]).map(tf.strings.to_number, 2), limit=2).ok


def test_the_command(monkeypatch):
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.syspath_prepend(".")
    write(
        "pipes.py",
        """
        import tensorflow as tf
        print("imported")
        def good(): return tf.data.Dataset.range(3)
        def bad(): return tf.data.Dataset.from_tensor_slices([1.0, 0.0]).map(tf.math.log)
        def broken(): return {}["key"]
        def wrong(): return 3
        """,
    )
    assert command("check", "pipes.py:good").status == 0
    bad = command("check", "pipes.py:bad", "--json")
    assert (bad.status, [problem["sources"][0]["index"] for problem in bad.json["problems"]]) == (1, [1])
    for target, cause in [
        ("pipes.py:broken", "KeyError: 'key' at pipes.py:5"),
        ("pipes.py:wrong", "not int"),
        ("pipes.py:none", "it has good, bad"),
        ("pipes.py:", "FILE.py:FUNCTION"),
        ("gone.py:f", "No such file"),
    ]:
        result = command("check", target)
        assert (result.status, result.err.count("\n")) == (2, 1)
        assert cause in result.err


def test_non_finite_elements_that_share_a_source_are_each_listed_once():
    def build():
        rows = Dataset.range(3)
        scale = Dataset.from_tensors(1.0).repeat()
        offset = Dataset.from_tensors(0.0).repeat()
        ragged = Dataset.zip(rows, scale, offset).map(lambda n, s, o: tf.ragged.constant([[1.0], []]) * s / o)
        return ragged.batch(2)

    problems = eagerdbg.check_dataset(build, quiet=True).problems
    assert [(each.stage, each.sources[0].index) for each in problems] == [("map(<lambda>)", n) for n in range(3)]


def test_a_non_finite_row_is_not_listed_again_for_its_ragged_batch():
    def build():
        return Dataset.range(4).map(lambda n: tf.ragged.constant([[1.0], []]) / tf.cast(n, tf.float32)).batch(2)

    assert [each.stage for each in eagerdbg.check_dataset(build, quiet=True).problems] == ["map(<lambda>)"]


@pytest.mark.parametrize(
    ("pipeline", "flags", "status", "verdict"),
    [
        ("Dataset.from_generator(lambda: range(50), tf.int64)", [], 0, "No problems. The pipeline gave 50 elements."),
        ("Dataset.from_generator(lambda: range(150), tf.int64)", [], 3, "Could not tell. The pipeline gave 100 el"),
        ("Dataset.counter()", [], 3, "Could not tell. The pipeline gave 1,000 elements before the walk was stopped"),
        ("Dataset.counter()", ["--limit", 20], 0, "No problems in the first 20 elements"),
    ],
)
def test_a_check_that_stops_of_its_own_accord_gives_no_all_clear(pipeline, flags, status, verdict, monkeypatch):
    monkeypatch.setattr(walk, "UNSURE_LIMIT", 100)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.syspath_prepend(".")
    write("endless.py", f"import tensorflow as tf\nDataset = tf.data.Dataset\nbuild = lambda: {pipeline}")
    result = command("check", "endless.py:build", *flags)
    assert result.status == status and result.out.splitlines()[-1].startswith(verdict)
    assert command("check", "endless.py:build", "--json", *flags).json["ok"] == (status == 0)
