import keras
import numpy as np
import tensorflow as tf
from support_pairs import scenes

import eagerdbg


def flipped_apart(calls):
    layer = keras.layers.RandomFlip(seed=1)
    generator = tf.random.Generator.from_seed(1)

    def augment(image, mask):
        calls.append(None)
        return layer(image) + generator.uniform([]), tf.image.random_flip_up_down(mask, seed=2)

    return scenes().map(augment)


def test_the_trials_leave_the_program_its_own_draws_and_run_none_of_its_python():
    tf.random.set_seed(0)
    expected = list(flipped_apart([]).as_numpy_iterator())
    calls = []
    tf.random.set_seed(0)
    with eagerdbg.debug_mode(), eagerdbg.record("dumps") as run:
        np.testing.assert_equal(list(flipped_apart(calls).as_numpy_iterator()), expected)
    assert [problem.kind for problem in eagerdbg.diagnose(run.path).problems] == ["augmented_apart"]
    # One call traces it.
    assert len(calls) == len(expected) + 1
