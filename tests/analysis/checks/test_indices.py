"""`index_out_of_range`, for what XLA lets pass. tests/gpu has the same for a GPU's kernels."""

import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, recorded

import eagerdbg

TABLE = tf.reshape(tf.range(12.0), [4, 3])
#: Each takes three ids, with the limit that they have.
USES = {
    "gather": (lambda ids: tf.gather(TABLE, ids), 4),
    "gather along the last axis": (lambda ids: tf.gather(TABLE, ids, axis=-1), 3),
    "gather by row": (lambda ids: tf.gather(TABLE[:3], ids, batch_dims=1), 3),
    "gather_nd": (lambda ids: tf.gather_nd(TABLE, tf.stack([[3, 3, 3], ids], 1)), 3),
    "segments": (lambda ids: tf.math.unsorted_segment_sum(TABLE[0], ids, 5), 5),
    "scatter_nd": (lambda ids: tf.scatter_nd(ids[:, None], TABLE[1], [6]), 6),
}


def problems_of(use, *calls):
    function = tf.function(use, jit_compile=True, autograph=False)
    results = []
    trace = recorded(lambda: results.extend(function(tf.constant(ids)) for ids in calls), functions="traced")
    np.testing.assert_array_equal(results[-1], function(tf.constant(calls[-1])))
    return eagerdbg.diagnose(trace).problems


@pytest.mark.parametrize("name", USES)
def test_one_index_past_the_end_among_many_calls_is_found(name):
    use, limit = USES[name]
    inside = [0, limit - 1, 1]
    (problem,) = problems_of(use, *[inside] * 6, [0, limit, 1])
    assert (problem.kind, problem.certainty) == ("index_out_of_range", "certain")
    assert f" {limit} is not in [0, {limit}), and " in problem.message
    assert problem.line == use.__code__.co_firstlineno


def test_padding_that_every_kernel_accepts_is_no_problem():
    def use(ids):
        return tf.math.unsorted_segment_sum(tf.one_hot(ids, 3), ids, 3)

    assert problems_of(use, [0, -1, 2]) == ()


def test_minus_one_in_a_lookup_may_be_meant():
    (problem,) = problems_of(USES["gather"][0], [0, -1, -1])
    assert problem.certainty == "likely"
    assert problem.message.startswith("index -1 is not in [0, 4) (2 are out of range)")


def test_an_update_under_xla_is_made_once_in_the_trace_too():
    table = tf.Variable(tf.zeros([2]))

    @tf.function(jit_compile=True)
    def update(ids):
        table.scatter_add(tf.IndexedSlices(tf.ones([2]), ids))

    trace = recorded(lambda: update(tf.constant([0, 2])), functions="traced", mode="full")
    (scatter,) = [op for op in trace.ops if op.type == "ResourceScatterAdd"]
    assert scatter.outputs[0].value().tolist() == table.numpy().tolist() == [1, 0]
    assert [problem.kind for problem in eagerdbg.diagnose(trace).problems] == ["index_out_of_range"]


def test_a_trace_whose_recorder_did_not_look_is_not_taken_for_healthy():
    folder = next((ROOT / "tests/trace/golden").rglob("*.metadata")).parent
    assert "index_out_of_range" in [kind.kind for kind in eagerdbg.diagnose(folder).not_checked]
