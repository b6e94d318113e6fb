"""Healthy programs in float16, or with loss scaling."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
from keras import layers
from support_noisy_data import IMAGES, SIDE, cnn
from support_programs import COLUMN, X, classify, descend, fit, healthy, net


@healthy()
def bfloat16_with_clipping_and_averaged_weights():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(16, "gelu"), layers.Dense(3), layers.Softmax(dtype="float32")])
    model.compile(keras.optimizers.Adam(0.01, global_clipnorm=1.0, use_ema=True), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=4, verbose=0)


@healthy()
def mixed_precision_convnet():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = cnn(layers.Dense(2), layers.Activation("softmax", dtype="float32"))
    fit(model, "sparse_categorical_crossentropy", IMAGES, SIDE, "adam")


@healthy(quick=True)
def loss_scale_that_settles():
    keras.mixed_precision.set_global_policy("mixed_float16")
    fit(net(layers.Dense(1)), "mse", X, COLUMN, batch_size=16, epochs=4)


@healthy(quick=True)
def half_precision_mask():
    w, mask = tf.Variable(np.float16(X[:4])), np.float32([0, 0, 0, -1e9])
    descend(lambda: tf.reduce_mean(tf.nn.softmax(np.float16(X) @ w + tf.cast(mask, "float16"))[:, 0]), [w])


@healthy(quick=True)
def half_precision_logistic():
    w = tf.Variable(np.float16([[4], [-8], [2], [4]]))
    1 / (1 + tf.exp(-(np.float16(X) @ w)))


@healthy()
def half_precision_convolutions():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y = samples.digits()
    stack = [
        layers.Rescaling(1 / 255),
        layers.Conv2D(4, 3),
        layers.LayerNormalization(),
        layers.ReLU(),
        layers.Flatten(),
    ]
    model = keras.Sequential([*stack, layers.Dense(4, "softmax", dtype="float32")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, batch_size=21, verbose=0)


@healthy()
def mixed_precision_finding_its_scale():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y = samples.regression()
    model = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(1, dtype="float32")])
    model.compile("adam", "mse")
    model.fit(x, 5 * y, epochs=4, verbose=0)


@healthy()
def half_precision_mask_of_minus_infinity():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y = samples.sentences(32, words=20)
    inputs = keras.Input((6,), dtype="int32")
    h = layers.Embedding(20, 8, mask_zero=True)(inputs)
    h = layers.GlobalAveragePooling1D()(layers.MultiHeadAttention(1, 8)(h, h))
    classify(keras.Model(inputs, layers.Dense(2, "softmax", dtype="float32")(h)), x, y, epochs=12)
