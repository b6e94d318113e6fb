"""Faulty programs from several fields, many of them with more than a stack of layers."""

import tempfile

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import Dataset, faulty, update

old = tf_keras.layers


@faulty("constant_output")
def subclassed_model_softmaxes_its_one_score():
    class Scorer(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.norm, self.out = layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dense(1)

        def call(self, x):
            return tf.nn.softmax(self.norm(self.out(self.hidden(x))))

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


@faulty("target_range")
def lstm_as_the_last_layer_for_temperatures():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.LSTM(1)])
    model.compile("adam", "mse")
    model.fit(x, 15 + 8 * y, epochs=3, verbose=0)


@faulty("target_range")
def masks_of_0_and_255():
    x, _ = samples.digits(32)
    model = keras.Sequential(
        [layers.Conv2D(4, 3, padding="same", activation="relu"), layers.Conv2D(1, 1, activation="sigmoid")]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit(x / 255, (x > 127) * 255.0, epochs=2, batch_size=8, verbose=0)


@faulty("target_range", quick=True)
def class_numbers_into_a_binary_loss():
    x, y = samples.blobs()
    w = tf.Variable(tf.zeros([8, 1]))
    for _ in range(5):
        with tf.GradientTape() as tape:
            p = tf.clip_by_value(tf.sigmoid(x @ w)[:, 0], 1e-7, 1 - 1e-7)
            labels = tf.cast(y, "float32")
            loss = -tf.reduce_mean(labels * tf.math.log(p) + (1 - labels) * tf.math.log(1 - p))
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("target_range")
def tanh_generator_matched_to_unit_range_and_more():
    x = samples.digits()[0].reshape(64, -1) / 64
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(64, "tanh"), old.Reshape((8, 8))])
    model.compile("adam", "log_cosh")
    model.fit(x, x.reshape(64, 8, 8), epochs=3, verbose=0)


@faulty("target_range")
def softmax_for_box_corners():
    x = samples.table()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(4, "softmax")])
    model.compile("adam", "mse")
    model.fit(x, 1 / (1 + np.exp(-x[:, :4])), epochs=3, verbose=0)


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


@faulty("loss_broadcast")
def written_out_cross_entropy_of_flat_labels():
    x, y = samples.two_classes(32)
    w = tf.Variable(tf.zeros([8, 1]))
    for _ in range(5):
        with tf.GradientTape() as tape:
            p = tf.sigmoid(x @ w)
            loss = -tf.reduce_mean(y * tf.math.log(p + 1e-7) + (1 - y) * tf.math.log(1 - p + 1e-7))
        w.assign_sub(0.5 * tape.gradient(loss, w))


@faulty("loss_broadcast", quick=True)
def quantile_loss_of_flat_targets():
    x, y = samples.regression()

    def pinball(truth, guess):
        error = truth - guess  # here
        return tf.reduce_mean(tf.maximum(0.9 * error, -0.1 * error))

    model = keras.Sequential([layers.Dense(1)])
    optimizer = keras.optimizers.Adam(0.01)
    for batch, truth in Dataset.from_tensor_slices((x, y)).batch(32):
        with tf.GradientTape() as tape:
            loss = pinball(truth, model(batch))
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("loss_broadcast")
def huber_written_out_in_a_train_step():
    class Regressor(keras.Sequential):
        def train_step(self, data):
            x, y = data
            with tf.GradientTape() as tape:
                error = tf.abs(self(x) - y)  # here
                loss = tf.reduce_mean(tf.where(error < 1, 0.5 * error**2, error - 0.5))
            update(self.optimizer, tape, loss, self.trainable_weights)
            return {"loss": loss}

    model = Regressor([keras.Input((8,)), layers.Dense(1)])
    model.compile("adam")
    model.fit(*samples.regression(), epochs=2, verbose=0)


@faulty("no_gradient")
def codebook_without_a_straight_through_path():
    x = samples.table(32)
    encoder, decoder = (tf_keras.Sequential([old.Dense(size)]) for size in (4, 8))
    codes = tf.Variable(samples.table(6, 4))
    optimizer = tf_keras.optimizers.Adam()

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            nearest = tf.argmin(tf.reduce_sum((encoder(x)[:, None] - codes) ** 2, -1), 1)  # here
            loss = tf.reduce_mean((decoder(tf.gather(codes, nearest)) - x) ** 2)
        update(optimizer, tape, loss, [codes, *encoder.trainable_weights, *decoder.trainable_weights])

    for _ in range(3):
        step()


@faulty("no_gradient")
def variable_replaced_by_a_tensor():
    x, y = samples.regression()
    w, b = tf.Variable(tf.zeros([8]), name="w"), tf.Variable(0.0, name="b")
    shift = b + 0.0
    for _ in range(5):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) + shift - y) ** 2)
        gradients = tape.gradient(loss, [w, b])
        w.assign_sub(0.1 * gradients[0])


@faulty("updates_skipped")
def half_precision_penalty_with_an_endless_slope():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y = samples.regression()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Lambda(lambda h: h**0.5), layers.Dense(1)])
    model.compile("adam", lambda truth, guess: tf.abs(guess[:, 0] - truth) + tf.norm(guess - guess))
    model.fit(x, y, epochs=4, verbose=0)


@faulty("overflow")
def variance_in_half_precision():
    x = tf.constant(samples.table(32) * 3, "float16")
    w = tf.Variable(tf.ones([8, 8], "float16") * 40)
    for _ in range(3):
        with tf.GradientTape() as tape:
            h = x @ w
            normal = h / tf.sqrt(tf.reduce_mean(tf.square(h), -1, keepdims=True) + 1e-3)
            loss = tf.reduce_mean(tf.square(normal - 1))
        tape.gradient(loss, w)


@faulty("retracing")
def batches_passed_as_lists():
    w = tf.Variable(0.0)

    @tf.function
    def step(xs, ys):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((w * xs - ys) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))

    for row in samples.table(10, 4):
        step(row.tolist(), (2 * row).tolist())


@faulty("frozen_value", quick=True)
def rate_kept_in_a_list():
    x, y = samples.regression()
    w, rate = tf.Variable(tf.zeros([8])), [0.1]

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(rate[0] * tape.gradient(loss, w))

    for _ in range(6):
        step()
        rate[0] *= 0.5


@faulty("diverging")
def momentum_of_more_than_one():
    x, y = samples.regression()
    w, speed = tf.Variable(tf.zeros([8])), tf.zeros([8])
    for _ in range(60):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        speed = 1.2 * speed - 0.05 * tape.gradient(loss, w)
        w.assign_add(speed)


@faulty("diverging")
def classifier_at_a_rate_of_fifty():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dense(32, "relu"), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(50.0), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=6, verbose=0)


@faulty("loss_spike")
def one_sensor_reading_in_other_units():
    x, y = samples.blobs(400)
    x[333] *= 3000
    y[333] = (y[333] + 1) % 3
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(3)])
    model.compile(tf_keras.optimizers.Adam(0.01), tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x, y, batch_size=20, shuffle=False, verbose=0)


@faulty("loss_spike")
def one_batch_with_flipped_labels():
    x, y = samples.blobs(640, classes=2)
    y[560:576] = 1 - y[560:576]
    model = keras.Sequential([layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.5)
    for at in range(0, 640, 16):
        with tf.GradientTape() as tape:
            each = keras.losses.binary_crossentropy(y[at : at + 16, None], model(x[at : at + 16]), from_logits=True)
            loss = tf.reduce_mean(each)
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("not_learning")
def adam_at_a_millionth_on_images():
    x, y = samples.digits()
    model = keras.Sequential([layers.Conv2D(4, 3, activation="relu"), layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile(keras.optimizers.Adam(1e-6), "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=6, batch_size=16, verbose=0)


@faulty("not_learning")
def schedule_that_decays_to_nothing_at_once():
    x, y = samples.regression()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1)])
    model.compile(tf_keras.optimizers.Adam(tf_keras.optimizers.schedules.ExponentialDecay(1e-3, 1, 0.1)), "mse")
    model.fit(x, y, epochs=15, verbose=0)


@faulty("not_learning")
def features_and_labels_permuted_apart():
    x, y = samples.blobs(512)
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(np.random.permutation(x), y, epochs=6, verbose=0)


@faulty("not_learning")
def model_made_anew_in_each_step():
    x, y = samples.regression()
    for _ in range(30):
        w = tf.Variable(tf.zeros([8]))
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("input_scale")
def timestamps_beside_embeddings():
    (x, y), (words, _) = samples.two_classes(64), samples.sentences()
    x[:, 5] = 1.7e9 + 1e6 * x[:, 5]
    table, text = keras.Input((8,)), keras.Input((6,))
    joined = layers.concatenate([layers.Flatten()(layers.Embedding(200, 2)(text)), table])
    model = keras.Model([table, text], layers.Dense(1, "sigmoid")(layers.Dense(8, "relu")(joined)))
    model.compile("adam", "binary_crossentropy")
    model.fit([x, words], y, epochs=2, verbose=0)


@faulty("input_scale")
def word_numbers_straight_into_a_dense_layer():
    x, y = samples.sentences(words=5000)
    model = tf_keras.Sequential([old.Dense(16, "sigmoid"), old.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(x.astype("float32"), y, epochs=2, verbose=0)


@faulty("input_scale")
def raw_pixels_through_a_frozen_base():
    x, y = samples.digits()
    base = keras.Sequential([layers.Conv2D(4, 3, activation="relu"), layers.MaxPool2D()], trainable=False)
    base.trainable = False
    model = keras.Sequential([base, layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.from_tensor_slices((x.astype("float32"), y)).batch(16), epochs=2, verbose=0)


@faulty("vanishing")
def tiny_weights_in_six_layers():
    x, y = samples.blobs()
    weights = [tf.Variable(tf.random.normal(shape, stddev=0.005)) for shape in [[8, 8]] * 5 + [[8, 3]]]
    for _ in range(6):
        with tf.GradientTape() as tape:
            h = x
            for each in weights[:-1]:
                h = tf.tanh(h @ each)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, h @ weights[-1]))
        for each, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            each.assign_sub(0.1 * gradient)


@faulty("vanishing")
def seven_sigmoid_convolutions():
    x, y = samples.digits(32)
    stack = [layers.Conv2D(4, 3, padding="same", activation="sigmoid") for _ in range(7)]
    model = keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(4, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=4, verbose=0)


@faulty("exploding")
def relu_recurrence_with_a_gain():
    x, y = samples.waves(length=30)
    cell = layers.SimpleRNN(8, "relu", recurrent_initializer=keras.initializers.Identity(1.5))
    model = keras.Sequential([cell, layers.Dense(1)])
    model.compile("adam", "mae")
    model.fit(x, y, epochs=2, verbose=0)


@faulty("saturated")
def sigmoid_units_with_a_bias_of_ten():
    x, y = samples.blobs()
    hidden = old.Dense(16, bias_initializer=tf_keras.initializers.Constant(10.0))
    model = tf_keras.Sequential([hidden, old.Activation("sigmoid"), old.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("dead_units")
def batch_norm_shifted_far_below_zero():
    x, y = samples.digits()
    norm = layers.BatchNormalization(beta_initializer=keras.initializers.Constant(-6.0))
    model = keras.Sequential([layers.Conv2D(4, 3), norm, layers.ReLU(), layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=2, verbose=0)


@faulty("split_leak")
def one_file_in_both_lists():
    with tempfile.TemporaryDirectory() as folder:
        for part, rows in enumerate(np.split(samples.table(48, 3), 4)):
            np.savetxt(f"{folder}/{part}.csv", rows, delimiter=",")

        def read(parts):
            rows = tf.data.experimental.CsvDataset([f"{folder}/{part}.csv" for part in parts], [0.0] * 3)
            return rows.map(lambda a, b, c: (tf.stack([a, b]), a + c / 10)).batch(12)

        model = keras.Sequential([layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(read([0, 1, 2]), epochs=2, verbose=0)
        model.evaluate(read([2, 3]), verbose=0)


@faulty("split_leak", quick=True)
def slices_that_overlap():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x[:80], y[:80], validation_data=(x[64:], y[64:]), epochs=2, verbose=0)


@faulty("zip_out_of_step")
def images_and_masks_listed_apart():
    with tempfile.TemporaryDirectory() as folder:
        for at, image in enumerate(samples.digits(12)[0]):
            for name in ("image", "mask"):
                tf.io.write_file(f"{folder}/{name}/{at:02}.png", tf.io.encode_png(image))

        def load(name):
            return Dataset.list_files(f"{folder}/{name}/*").map(lambda path: tf.io.decode_png(tf.io.read_file(path)))

        for _ in Dataset.zip(load("image"), load("mask")).batch(4):
            pass


@faulty("order_changes")
def labels_mapped_out_after_predicting():
    test = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32)
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(test, verbose=0)
    guesses = model.predict(test.map(lambda x, _: x), verbose=0).argmax(1)
    np.mean(guesses == np.array(list(test.unbatch().map(lambda _, y: y).as_numpy_iterator())))


@faulty("frozen_shuffle", quick=True)
def seeded_shuffle_built_anew_for_each_epoch():
    w = tf.Variable(tf.zeros([8]))
    for _ in range(3):
        for x, y in Dataset.from_tensor_slices(samples.regression()).shuffle(96, seed=7).batch(32):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
            w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("ran_out_of_data", quick=True)
def more_validation_steps_than_batches():
    whole = Dataset.from_tensor_slices(samples.blobs())
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(whole.take(64).batch(16), validation_data=whole.skip(64).batch(16), validation_steps=32, verbose=0)
