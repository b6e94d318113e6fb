"""Faults between the phases or the networks of one program, each with its healthy twin."""

import keras
import tensorflow as tf
from support_programs import COLUMN, Dataset, X, faulty, healthy, mlp, mse, update

IS_WARMED_UP = False


def fine_tune(compiles_again):
    model = mlp(keras, 8, 1)
    model.layers[0].trainable = False
    model.compile("adam", "mse")
    model.fit(X, COLUMN, batch_size=8, verbose=0)
    model.layers[0].trainable = True
    if compiles_again:
        model.compile("adam", "mse")
    model.fit(X, COLUMN, batch_size=8, verbose=0)


@faulty("weights_unchanged", quick=True)
def unfrozen_after_the_last_compile():
    fine_tune(compiles_again=False)


@healthy(quick=True)
def unfrozen_and_compiled_again():
    fine_tune(compiles_again=True)


def translate(loss_of):
    generator, critic = mlp(keras, 4), mlp(keras, 1)
    optimizers = keras.optimizers.SGD(0.01), keras.optimizers.SGD(0.01)
    sides = Dataset.from_tensor_slices(X).shuffle(32), Dataset.from_tensor_slices(X + 1).shuffle(32)
    for x, y in Dataset.zip(sides).batch(8):
        with tf.GradientTape(persistent=True) as tape:
            made = generator(x)
            losses = mse(critic(made), 1) + loss_of(generator, x, y), mse(critic(made), 0) + mse(critic(y), 1)
        for optimizer, loss, model in zip(optimizers, losses, (generator, critic), strict=True):
            update(optimizer, tape, loss, model.trainable_weights)


@faulty("zip_out_of_step", quick=True)
def pairs_of_a_gan_shuffled_apart():
    translate(lambda generator, x, y: mse(generator(x), y))


@healthy(quick=True)
def two_domains_with_an_identity_loss():
    translate(lambda generator, x, y: mse(generator(y), y))


@healthy(quick=True)
def changing_value_in_a_branch_that_is_not_taken():
    settings = {"weight": 0.0}
    scaled = tf.function(lambda x: x * (settings["weight"] if IS_WARMED_UP else 1.0))
    for settings["weight"] in (0.0, 0.5, 1.0):
        scaled(X)


@faulty("frozen_value", quick=True)
def changing_value_in_the_branch_that_is_taken():
    settings = {"weight": 0.0}
    scaled = tf.function(lambda x: x * (1.0 if IS_WARMED_UP else settings["weight"]))
    for settings["weight"] in (0.0, 0.5, 1.0):
        scaled(X)
