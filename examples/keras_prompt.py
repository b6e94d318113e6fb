"""Trains a Keras model on a tf.data dataset, whose loss goes NaN in step 5.

With --prompt, try `print_feed`, `run`, `lt -n sequential`, `run -f has_inf_or_nan` and `why`.
With --tensorboard, the run is recorded and opened in TensorBoard's Debugger V2.
"""

import argparse
import subprocess
import sys

import keras
import numpy as np
import tensorflow as tf

import eagerdbg


def make_dataset():
    areas = np.random.default_rng(0).uniform(20, 200, 64).astype(np.float32)
    prices = areas * 3
    areas[43] = 0  # Whoever typed this row in did not know the area.

    def features(area, price):
        return tf.math.log(area)[None], price / 100

    return tf.data.Dataset.from_tensor_slices((areas, prices)).map(features).batch(8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", action="store_true", help="pause between training steps")
    parser.add_argument("--tensorboard", action="store_true", help="record the run for TensorBoard")
    args = parser.parse_args()

    keras.utils.set_random_seed(0)
    eagerdbg.enable_debug_mode()
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(8), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    recorder = eagerdbg.keras.Recorder()
    callbacks = [eagerdbg.keras.Prompt()] * args.prompt + [recorder] * args.tensorboard
    model.fit(make_dataset(), shuffle=False, verbose=2, callbacks=callbacks)

    if args.tensorboard:
        print(f"eagerdbg tensorboard {recorder.path}")
        if sys.stdout.isatty():
            subprocess.run([sys.executable, "-m", "eagerdbg", "tensorboard", recorder.path], check=False)


if __name__ == "__main__":
    main()
