"""Programs whose model gives what its loss does not take."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers, losses, optimizers
from support_noisy_data import DIGIT, FEATURES, IMAGES, SIDE, YES, cnn, dnn
from support_programs import (
    BINARY,
    CLASS,
    COLUMN,
    ONE_HOT,
    Dataset,
    X,
    descend,
    faulty,
    fit,
    mlp,
    mse,
    net,
    train,
    update,
    weight,
)

old = tf_keras.layers


@faulty("constant_output")
def subclassed_model_softmaxes_its_one_score():
    class Scorer(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.norm, self.out = layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dense(1)

        def call(self, x, training=None):
            return tf.nn.softmax(self.norm(self.out(self.hidden(x)), training=training))

    model = Scorer()
    model.compile("adam", "mse")
    model.fit(*samples.two_classes(), epochs=2, verbose=0)


@faulty("constant_output")
def attention_weights_over_the_last_axis():
    x, y = samples.waves()
    inputs = keras.Input((5, 1))
    h = layers.GRU(4, return_sequences=True)(inputs)
    weights = layers.Softmax()(layers.Dense(1, "tanh")(h))
    model = keras.Model(inputs, layers.Dense(1)(keras.ops.sum(weights * h, 1)))
    model.compile("adam", "mse")
    model.fit(x, y, epochs=2, verbose=0)


@faulty("constant_output")
def softmax_layer_after_one_unit():
    fit(dnn(layers.Dense(1), layers.Softmax()), "binary_crossentropy", FEATURES, YES, optimizers.Adam())


@faulty("constant_output")
def softmax_over_one_unit_in_tf_keras():
    model = tf_keras.Sequential([tf_keras.layers.Dense(1, activation="softmax")])
    model.compile("sgd", "mse")
    model.fit(FEATURES, YES, verbose=0)


@faulty("constant_output", quick=True)
def softmax_over_one_unit():
    last = layers.Dense(1, activation="softmax")  # here
    fit(net(layers.Dense(4, "tanh"), last), "mse", X, BINARY)


@faulty("constant_output")
def softmax_over_one_unit_with_cross_entropy():
    last = layers.Dense(1, activation="softmax")  # here
    fit(net(last), "binary_crossentropy", X, BINARY)


@faulty("constant_output", quick=True)
def softmax_over_one_unit_by_hand():
    w = weight(4, 1)
    descend(lambda: mse(tf.nn.softmax(X @ w), BINARY), [w])  # here


@faulty("constant_output")
def categorical_loss_on_one_unit():
    fit(net(layers.Dense(1, "sigmoid")), "categorical_crossentropy", X, BINARY)


@faulty("constant_output")
def layer_norm_over_one_unit():
    norm = layers.LayerNormalization()  # here
    model = net(layers.Dense(1), norm)
    train(model, lambda: mse(model(X), COLUMN))


@faulty("constant_output")
def log_softmax_of_a_single_logit():
    x, y = samples.two_classes()
    model, optimizer = mlp(keras, 8, 1), keras.optimizers.Adam()
    for _ in range(12):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(y[:, None] * tf.nn.log_softmax(model(x)))
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("constant_output")
def cats_and_dogs_with_one_softmax_unit():
    x, y = samples.digits(classes=2)
    stack = [old.Conv2D(4, 3, activation="relu"), old.MaxPool2D(), old.Flatten(), old.Dropout(0.5)]
    model = tf_keras.Sequential([*stack, old.Dense(1, "softmax")])
    model.compile("rmsprop", "binary_crossentropy", metrics=["accuracy"])
    model.fit(Dataset.from_tensor_slices((x / 255, y)).batch(16), epochs=2, verbose=0)


@faulty("constant_output")
def review_lstm_ending_in_softmax_of_one():
    x, y = samples.sentences()
    model = tf_keras.Sequential([old.Embedding(200, 8), old.LSTM(4), old.Dense(1), old.Activation("softmax")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    model.fit(x, y, epochs=2, verbose=0)


@faulty("constant_output")
def layer_norm_over_one_feature():
    x, y = samples.regression(columns=1)
    model = keras.Sequential([layers.LayerNormalization(), layers.Dense(8, "relu"), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("constant_output")
def mask_softmax_over_one_channel():
    x, _ = samples.digits()
    model = keras.Sequential(
        [layers.Conv2D(4, 3, padding="same", activation="relu"), layers.Conv2D(1, 1, activation="softmax")]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit(x / 255, (x > 127).astype("float32"), epochs=2, verbose=0)


@faulty("constant_output")
def categorical_loss_on_one_sigmoid():
    x, y = samples.two_classes()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1, "sigmoid")])
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("constant_output", held_out=True)
def policy_with_one_action_unit():
    x, y = samples.two_classes()
    inputs = tf_keras.Input((8,))
    model = tf_keras.Model(inputs, old.Softmax()(old.Dropout(0.1)(old.Dense(1, "relu")(old.Dense(8)(inputs)))))
    model.compile("sgd", "mse")
    for _ in range(12):
        model.train_on_batch(x, y)


@faulty("constant_output", held_out=True)
def batch_norm_on_single_rows():
    model = keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.ReLU(), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(*samples.regression(24), batch_size=1, verbose=0)


@faulty("logits_mismatch")
def relu_as_the_last_activation_of_a_classifier():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(8), old.Activation("relu"), old.Dense(3), old.Activation("relu")])
    model.compile("rmsprop", "categorical_crossentropy")
    model.fit(x, samples.one_hot(y), epochs=2, verbose=0)


@faulty("logits_mismatch")
def normalized_probabilities():
    x, y = samples.two_classes()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1, "sigmoid"), layers.BatchNormalization()])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=2, verbose=0)


@faulty("logits_mismatch")
def divergence_of_raw_student_scores():
    x, _ = samples.blobs()
    teacher, student = keras.Sequential([layers.Dense(3, "softmax")]), keras.Sequential([layers.Dense(3)])
    student.compile("adam", "kl_divergence")
    student.fit(x, teacher(x), epochs=2, verbose=0)


@faulty("logits_mismatch")
def tagger_ends_in_softmax_and_masks_a_logits_loss():
    x, _ = samples.sentences()
    model = keras.Sequential([layers.Embedding(200, 8), layers.TimeDistributed(layers.Dense(5, "softmax"))])
    optimizer = keras.optimizers.Adam()

    @tf.function
    def step(words, tags):
        with tf.GradientTape() as tape:
            each = tf.nn.sparse_softmax_cross_entropy_with_logits(tags, model(words))
            loss = tf.reduce_mean(each * tf.cast(words > 0, "float32"))
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(3):
        step(x, x % 5)


@faulty("logits_mismatch")
def no_activation_in_tf_keras():
    model = tf_keras.Sequential([tf_keras.layers.Dense(5)])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(FEATURES, DIGIT, verbose=0)


@faulty("logits_mismatch")
def batch_norm_after_the_sigmoid():
    fit(dnn(layers.Dense(1, "sigmoid"), layers.BatchNormalization()), "binary_crossentropy", FEATURES, YES)


@faulty("logits_mismatch")
def dropout_after_the_softmax():
    model = dnn(layers.Dense(5, "softmax"), layers.Dropout(0.5))
    fit(model, "categorical_crossentropy", FEATURES, np.eye(5)[DIGIT], optimizers.Adam())


@faulty("logits_mismatch")
def keras_softmax_into_tensorflows_loss():
    model = cnn(layers.Dense(2, "softmax"))
    train(model, lambda: tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(np.eye(2)[SIDE], model(IMAGES))))


@faulty("logits_mismatch")
def log_of_clipped_logits():
    w, y = weight(8, 5), np.eye(5, dtype="float32")[DIGIT]
    descend(lambda: -tf.reduce_mean(y * tf.math.log(tf.clip_by_value(FEATURES @ w, 1e-7, 1))), [w])


@faulty("logits_mismatch", quick=True)
def logits_for_probabilities():
    last = layers.Dense(3)  # here
    fit(net(last), "sparse_categorical_crossentropy", X, CLASS)


@faulty("logits_mismatch")
def tanh_for_probabilities():
    last = layers.Dense(1, "tanh")  # here
    fit(net(last), "binary_crossentropy", X, BINARY)


@faulty("logits_mismatch")
def relu_for_a_distribution():
    last = layers.Dense(3, "relu")  # here
    fit(net(last), "categorical_crossentropy", X, ONE_HOT)


@faulty("logits_mismatch", quick=True)
def softmax_for_logits():
    w = weight(4, 3)

    def loss():
        guess = tf.nn.softmax(X @ w)  # here
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(CLASS, guess))

    descend(loss, [w])


@faulty("logits_mismatch", quick=True)
def sigmoid_for_logits():
    w = weight(4, 1)
    descend(lambda: tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(BINARY, tf.sigmoid(X @ w))), [w])  # here


@faulty("logits_mismatch")
def softmax_twice():
    first = layers.Dense(3, "softmax")  # here
    fit(net(first, layers.Activation("softmax")), "categorical_crossentropy", X, ONE_HOT)


@faulty("logits_mismatch", quick=True)
def logits_for_probabilities_by_hand():
    w = weight(4, 1)
    descend(lambda: losses.BinaryCrossentropy()(BINARY, X @ w), [w])


@faulty("logits_mismatch")
def tanh_before_a_binary_loss():
    x, y = samples.two_classes()
    model = mlp(tf_keras, 8, 1, last="tanh")
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("logits_mismatch")
def softmax_layer_after_a_softmax_activation():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(3, "softmax"), layers.Activation("softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("logits_mismatch")
def log_softmax_into_a_loss_of_probabilities():
    x, y = samples.blobs()
    model = mlp(keras, 8, 3, last="log_softmax")
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, samples.one_hot(y), epochs=3, verbose=0)


@faulty("logits_mismatch")
def module_returns_probabilities_to_a_keras_logits_loss():
    x, y = samples.blobs()
    w, optimizer = tf.Variable(tf.random.normal([8, 3], stddev=0.1)), keras.optimizers.SGD(0.1)
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    for _ in range(8):
        with tf.GradientTape() as tape:
            loss = entropy(y, tf.nn.softmax(x @ w))
        update(optimizer, tape, loss, [w])


@faulty("logits_mismatch")
def no_softmax_before_sparse_loss():
    x, y = samples.digits()
    model = tf_keras.Sequential([old.Flatten(), old.Dense(16, "relu"), old.Dense(4)])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x / 255.0, y, epochs=2, verbose=0)


@faulty("logits_mismatch")
def softmax_twice_in_a_port_from_version_one():
    x, y = samples.blobs()
    w, b = tf.Variable(tf.zeros([8, 3])), tf.Variable(tf.zeros([3]))
    optimizer = tf_keras.optimizers.legacy.SGD(0.1)
    for _ in range(8):
        with tf.GradientTape() as tape:
            guess = tf.nn.softmax(tf.matmul(x, w) + b)
            cost = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(samples.one_hot(y), guess))
        optimizer.apply_gradients(zip(tape.gradient(cost, [w, b]), [w, b], strict=True))


@faulty("logits_mismatch")
def linear_output_into_binary_loss():
    x, y = samples.sentences()
    model = keras.Sequential([layers.Embedding(200, 8), layers.GlobalAveragePooling1D(), layers.Dense(1)])
    model.compile("adam", keras.losses.BinaryCrossentropy())
    model.fit(x, y, epochs=2, verbose=0)


@faulty("logits_mismatch")
def dropout_as_the_last_layer():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(3, "softmax"), layers.Dropout(0.3)])
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, samples.one_hot(y), epochs=2, verbose=0)


@faulty("logits_mismatch")
def decoder_sigmoid_into_logits_loss():
    x = (samples.digits()[0].reshape(64, -1) > 127).astype("float32")
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(64, "sigmoid"), layers.Reshape((8, 8))])
    optimizer = keras.optimizers.Adam()
    for _ in range(4):
        with tf.GradientTape() as tape:
            each = tf.nn.sigmoid_cross_entropy_with_logits(labels=x.reshape(64, 8, 8), logits=model(x))
            loss = tf.reduce_mean(tf.reduce_sum(each, [1, 2]))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


@faulty("logits_mismatch", held_out=True)
def sigmoids_for_exclusive_classes():
    x, y = samples.blobs()
    model = mlp(tf_keras, 8, 3, last="sigmoid")
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, samples.one_hot(y), epochs=3, verbose=0)


@faulty("logits_mismatch", held_out=True)
def judge_ends_in_a_sigmoid_for_a_logits_loss():
    real, maker, judge = samples.table(16, 4), mlp(keras, 8, 4), mlp(keras, 8, 1, last="sigmoid")
    optimizers = [keras.optimizers.Adam() for _ in range(2)]

    def entropy(label, scores):
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(label + tf.zeros_like(scores), scores))

    for _ in range(4):
        with tf.GradientTape(persistent=True) as tape:
            fake = judge(maker(tf.random.normal([16, 2])))
            making, judging = entropy(1.0, fake), entropy(0.0, fake) + entropy(1.0, judge(real))
        update(optimizers[0], tape, making, maker.trainable_weights)
        update(optimizers[1], tape, judging, judge.trainable_weights)


@faulty("logits_mismatch", held_out=True)
def sequence_logits_into_the_default_loss():
    x, _ = samples.sentences(32, words=12)
    model = keras.Sequential([layers.Embedding(12, 8), layers.SimpleRNN(8, return_sequences=True), layers.Dense(12)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy())
    model.fit(x[:, :-1], x[:, 1:], epochs=3, verbose=0)
