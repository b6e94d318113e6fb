import pytest
import tensorflow as tf
from support import command

import eagerdbg


def run(folder, mode="health", nudge=0.0, extra=False, steps=3):
    with eagerdbg.record(folder, mode) as recording:
        for step in range(steps):
            x = tf.square([1.0, 2.0])
            if extra and step == 1:
                tf.square(x)
            tf.square(x + (nudge if step == 2 else 0.0))
            recording.next_step()
    return eagerdbg.load(folder)


@pytest.mark.parametrize(("mode", "compared_by"), [("health", "statistics"), ("full", "values")])
def test_equal_runs_and_the_first_value_that_differs(mode, compared_by):
    a = run("a", mode)
    same = eagerdbg.diff(a, run("same", mode))
    assert (bool(same), same.compared_by, command("diff", "a", "same").status) == (False, compared_by, 0)
    first = eagerdbg.diff(a, run("b", mode, nudge=0.25)).first
    assert (first.kind, first.op.name, first.op.step, first.amount) == ("value", "AddV2_0", 2, 0.25)
    assert command("diff", "a", "b", "--json").json["first"]["b"]["line"] == first.op.line
    assert command("diff", "a", "b").status == 1
    assert command("diff", "a", "b", "--atol", "3").status == 0


def test_an_extra_or_missing_op_is_reported_as_such_and_the_rest_is_aligned():
    a, b = run("a"), run("b", extra=True, nudge=1.0)
    found = eagerdbg.diff(a, b)
    assert (found.first.kind, found.first.op.step, found.later.op.step) == ("extra", 1, 2)
    assert b.source(found.first.op.file)[found.first.op.line - 1].strip() == "tf.square(x)"
    assert eagerdbg.diff(b, a).first.kind == eagerdbg.diff(a, run("short", steps=2)).first.kind == "missing"


def test_a_difference_in_a_pipeline_names_the_element(debugging):
    for folder, last in (("a", 3.0), ("b", float("nan"))):
        with eagerdbg.record(folder, "full"):
            list(tf.data.Dataset.from_tensor_slices([1.0, 2.0, last]).map(tf.exp))
    assert "row 2 of from_tensor_slices" in command("diff", "a", "b").out
