"""The report shows the input that a finding blames after each function, as it was in the run."""

import numpy as np
import pytest
import tensorflow as tf

import eagerdbg
from eagerdbg.analysis.why import blamed_input
from eagerdbg.op_callbacks.recording import held_calls
from eagerdbg.trace import events, kept_arrays, query
from eagerdbg.views import report

IMAGES = np.arange(1, 6 * 16 + 1, dtype="float32").reshape(6, 4, 4, 1)
IMAGES[3] = 7


def double(image):
    return 2 * image


def standardize(image):
    return (image - tf.reduce_min(image)) / (tf.reduce_max(image) - tf.reduce_min(image))


def trace_of(build, images=IMAGES, mode="health"):
    weight = tf.Variable(1.0)
    with eagerdbg.debug_mode(), eagerdbg.record(mode=mode) as run:
        for batch in build(tf.data.Dataset.from_tensor_slices(images)):
            weight.assign_add(tf.reduce_mean(batch))
    return eagerdbg.load(run.path)


def spoiled(rows):
    return rows.map(double).map(standardize).batch(2).map(lambda batch: batch + 1)


def shown(trace):
    journey = blamed_input.journey(trace, eagerdbg.why(trace))
    return {stage.stage: stage.components[0].value if stage.components else stage.error for stage in journey.stages}


@pytest.mark.parametrize("mode", ["health", "full"])
def test_the_input_is_kept_after_each_function_and_drawn(mode):
    trace = trace_of(spoiled, mode=mode)
    values = shown(trace)
    assert list(values) == ["before map(double)", "map(double)", "map(standardize)", "map(<lambda>)"]
    np.testing.assert_array_equal(list(values.values()), [np.full((4, 4, 1), n) for n in (7, 14, np.nan, np.nan)])
    assert report.render(trace, None, True).html.count('alt="the element after') == 3
    assert 'id="input"' not in report.render(trace, None, False).html


def test_a_healthy_run_and_mode_ops_keep_nothing():
    for trace in trace_of(spoiled, IMAGES[:2]), trace_of(spoiled, mode="ops"):
        assert query.events(trace, events.ElementValues) == []


def test_it_is_the_pass_that_went_wrong():
    passes = tf.Variable(-1.0)

    def count(image):
        return image + passes.assign_add(1.0)

    values = shown(
        trace_of(lambda rows: rows.take(1).repeat(4).map(count).map(lambda x: 0 / (x - 4)), IMAGES[:1, :1, :1])
    )
    assert values["map(count)"].item() == 4


def test_the_calls_that_led_to_a_nan_outlast_the_others(monkeypatch):
    monkeypatch.setattr(held_calls, "_MAX_CALLS", 2)
    assert shown(trace_of(lambda rows: rows.map(double).map(standardize).batch(6)))["map(double)"].max() == 14


def test_a_large_image_is_thinned_but_keeps_its_shape_and_health():
    image = np.ones((200, 100, 3), "float32")
    image[1, 1] = np.nan
    kept = kept_arrays.unpack("", kept_arrays.pack(image, image.nbytes / 4))
    assert (kept.shape, kept.value.shape, kept.health.nan_count) == ((200, 100, 3), (100, 50, 3), 3)
