"""Faulty programs, about two for each kind of fault."""

import tempfile

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import Dataset, faulty, mlp, update

old = tf_keras.layers


@faulty("constant_output")
def policy_with_one_action_unit():
    x, y = samples.two_classes()
    inputs = tf_keras.Input((8,))
    model = tf_keras.Model(inputs, old.Softmax()(old.Dropout(0.1)(old.Dense(1, "relu")(old.Dense(8)(inputs)))))
    model.compile("sgd", "mse")
    for _ in range(12):
        model.train_on_batch(x, y)


@faulty("constant_output")
def batch_norm_on_single_rows():
    model = keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.ReLU(), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(*samples.regression(24), batch_size=1, verbose=0)


@faulty("target_range")
def percentages_for_a_sigmoid():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8, 1]))
    for _ in range(12):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.abs(tf.squeeze(tf.sigmoid(x @ w)) - (50 + 15 * y)))
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("target_range")
def images_from_minus_one_for_a_sigmoid_decoder():
    x = samples.digits(32)[0] / 127.5 - 1
    stack = [
        layers.Conv2D(4, 3, 2, "same", activation="relu"),
        layers.Conv2DTranspose(1, 3, 2, "same", activation="sigmoid"),
    ]
    model = keras.Sequential(stack)
    model.compile("adam", "mse")
    model.fit(x, x, epochs=4, batch_size=8, verbose=0)


@faulty("target_range")
def several_genres_for_a_categorical_loss():
    x = samples.table()
    model = mlp(tf_keras, 16, 6, last="softmax")
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, (x[:, :6] > 0.3).astype("float32"), epochs=4, verbose=0)


@faulty("logits_mismatch")
def sigmoids_for_exclusive_classes():
    x, y = samples.blobs()
    model = mlp(tf_keras, 8, 3, last="sigmoid")
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, samples.one_hot(y), epochs=3, verbose=0)


@faulty("logits_mismatch")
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


@faulty("logits_mismatch")
def sequence_logits_into_the_default_loss():
    x, _ = samples.sentences(32, words=12)
    model = keras.Sequential([layers.Embedding(12, 8), layers.SimpleRNN(8, return_sequences=True), layers.Dense(12)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy())
    model.fit(x[:, :-1], x[:, 1:], epochs=3, verbose=0)


@faulty("loss_broadcast")
def q_targets_with_a_column_of_rewards():
    states, actions = samples.blobs(32, 4, 2)
    rewards, model, optimizer = samples.table(32, 1), mlp(keras, 8, 2), keras.optimizers.Adam()
    for _ in range(4):
        wanted = rewards + 0.9 * tf.reduce_max(model(states[::-1]), 1)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(wanted - tf.reduce_sum(model(states) * tf.one_hot(actions, 2), 1)))
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("loss_broadcast")
def relative_error_of_flat_targets():
    x, y = samples.regression(32)
    model, optimizer = mlp(tf_keras, 1), tf_keras.optimizers.SGD(0.1)
    for _ in range(5):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.abs((y + 5 - model(x)) / (y + 5)))  # here
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("no_gradient")
def generator_trained_on_sampled_words():
    logits, scores = tf.Variable(tf.zeros([4, 6]), name="logits"), tf.constant(samples.table(6, 1))
    with tf.GradientTape() as tape:
        loss = -tf.reduce_mean(tf.gather(scores, tf.random.categorical(logits, 1)))  # here
    update(keras.optimizers.Adam(), tape, loss, [logits])


@faulty("no_gradient")
def loss_computed_by_a_numpy_function():
    def error(truth, guess):
        found = tf.numpy_function(lambda a, b: np.abs(a - b[:, 0]).mean(), [truth, guess], "float32")
        return tf.reshape(found, [])

    model = mlp(keras, 8, 1)
    model.compile("adam", error)
    model.fit(*samples.regression(), verbose=0)


@faulty("updates_skipped")
def huge_errors_in_half_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = mlp(keras, 8, 1)
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 2.0**40), "mse")
    model.fit(*samples.regression(), epochs=5, verbose=0)


@faulty("overflow")
def overlap_over_union_in_half_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x = np.random.rand(2, 256, 256, 1).astype("float32")
    model = keras.Sequential([layers.Conv2D(1, 1, activation="sigmoid")])

    def jaccard(truth, guess):
        truth, guess = tf.cast(truth, "float16"), tf.cast(guess, "float16")
        return 1 - tf.reduce_sum(truth * guess) / tf.reduce_sum(truth + guess - truth * guess)

    model.compile("adam", jaccard)
    model.fit(x, (x > 0.5).astype("float32"), epochs=3, verbose=0)


@faulty("retracing")
def function_defined_in_the_loop():
    model = mlp(keras, 4, 1)
    for rows in np.split(samples.table(), 8):

        @tf.function
        def predict(batch):
            return model(batch)

        predict(rows)


@faulty("frozen_value")
def exploration_rate_in_a_closure():
    chance = 1.0

    @tf.function
    def act(scores):
        return tf.where(tf.random.uniform([]) < chance, 0, tf.argmax(scores, output_type="int32"))

    for _ in range(10):
        act(tf.constant([0.1, 0.9]))
        chance *= 0.8


@faulty("diverging")
def summed_loss_at_a_rate_for_means():
    x, y = samples.regression()
    model, optimizer = mlp(keras, 1), keras.optimizers.SGD(0.02)
    for _ in range(12):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((model(x)[:, 0] - y) ** 2)
        update(optimizer, tape, loss, model.trainable_weights)


@faulty("diverging")
def rate_that_a_callback_doubles():
    model = mlp(tf_keras, 8, 1, hidden="tanh")
    model.compile(tf_keras.optimizers.SGD(0.02), "mse")
    doubling = tf_keras.callbacks.LearningRateScheduler(lambda _, rate: 2 * rate)
    model.fit(*samples.regression(), epochs=8, callbacks=[doubling], verbose=0)


@faulty("loss_spike")
def lost_decimal_point_in_a_text_file():
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        file.writelines(f"{at % 9 / 9},{4444 if at == 70 else at % 9 / 18}\n" for at in range(120))
        file.flush()
        rows = tf.data.TextLineDataset(file.name).map(lambda line: tuple(tf.io.decode_csv(line, [0.0, 0.0])))
        w = tf.Variable(0.0)
        for x, y in rows.batch(8):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.abs(w * x - y))
            w.assign_sub(0.05 * tape.gradient(loss, w))


@faulty("not_learning", quick=True)
def update_assigned_to_a_new_name():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8]))
    for _ in range(25):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        _ = w - 0.1 * tape.gradient(loss, w)


@faulty("not_learning")
def gradients_clipped_to_nothing():
    model = mlp(keras, 16, 3, last="softmax")
    model.compile(keras.optimizers.SGD(0.01, clipvalue=1e-6), "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=10, verbose=0)


@faulty("not_learning")
def targets_sorted_apart_from_their_rows():
    x, y = samples.regression(640)
    model = mlp(keras, 4, 1)
    model.compile(keras.optimizers.SGD(0.03), "mse")
    model.fit(x, np.sort(y), epochs=6, verbose=0)


@faulty("input_scale")
def sound_as_sixteen_bit_samples():
    x, y = samples.waves(length=16)
    model = keras.Sequential(
        [layers.Conv1D(4, 5, activation="relu"), layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit((x * 20_000).astype("int16"), (y > 0).astype("float32"), epochs=3, verbose=0)


@faulty("input_scale")
def scaled_copy_that_is_never_used():
    data = Dataset.from_tensor_slices(samples.digits()).map(lambda x, y: (tf.cast(x, "float32"), y))
    data.map(lambda x, y: (x / 255, y))
    model = tf_keras.Sequential([old.SeparableConv2D(4, 3, activation="relu"), old.Flatten(), old.Dense(4, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(data.batch(16), epochs=3, verbose=0)


@faulty("vanishing")
def twelve_sigmoid_layers_by_hand():
    x, y = samples.regression()
    weights = [tf.Variable(tf.random.normal([8, 8], stddev=0.3)) for _ in range(12)]
    optimizer = keras.optimizers.SGD(0.05)
    for _ in range(10):
        with tf.GradientTape() as tape:
            h = x
            for each in weights[:-1]:
                h = tf.sigmoid(h @ each)
            loss = tf.reduce_mean(((h @ weights[-1])[:, 0] - y) ** 2)
        update(optimizer, tape, loss, weights)


@faulty("exploding")
def residual_stack_without_a_norm():
    inputs = keras.Input((8,))
    h = inputs
    for _ in range(24):
        h = h + layers.Dense(8, kernel_initializer="he_normal")(h)
    model = keras.Model(inputs, layers.Dense(3, "softmax")(h))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(*samples.blobs(), epochs=2, verbose=0)


@faulty("saturated")
def sum_of_pixels_into_a_tanh():
    x, y = samples.digits()
    model = keras.Sequential(
        [layers.Flatten(), layers.Dense(16, "tanh", kernel_initializer="ones"), layers.Dense(4, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=5, verbose=0)


@faulty("dead_units")
def negative_weights_on_positive_pixels():
    x, y = samples.digits()
    first = old.Conv2D(4, 3, activation="relu", kernel_initializer=tf_keras.initializers.RandomUniform(-0.5, 0))
    model = tf_keras.Sequential([first, old.Flatten(), old.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=5, verbose=0)


@faulty("split_leak")
def shuffled_file_list_split_by_take():
    with tempfile.TemporaryDirectory() as folder:
        for at, row in enumerate(samples.table(20, 4)):
            tf.io.write_file(f"{folder}/{at}", tf.io.serialize_tensor(row))

        def load(files):
            rows = files.map(lambda path: tf.reshape(tf.io.parse_tensor(tf.io.read_file(path), "float32"), [4]))
            return rows.map(lambda row: (row[:3], row[0])).batch(5)

        files, model = Dataset.list_files(f"{folder}/*"), mlp(keras, 1)
        model.compile("sgd", "mse")
        model.fit(load(files.skip(5)), validation_data=load(files.take(5)), epochs=2, verbose=0)


@faulty("zip_out_of_step")
def two_maps_of_one_shuffle_zipped():
    x, y = samples.blobs()
    rows = Dataset.range(96).shuffle(96)
    pairs = Dataset.zip(rows.map(lambda at: tf.gather(x, at)), rows.map(lambda at: tf.gather(y, at)))
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(pairs.batch(16), verbose=0)


@faulty("order_changes")
def report_on_a_shuffled_validation_set():
    x, y = samples.blobs()
    validation = Dataset.from_tensor_slices((x[64:], y[64:])).shuffle(32).batch(8)
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.from_tensor_slices((x[:64], y[:64])).batch(16), validation_data=validation, epochs=2, verbose=0)
    truth = np.concatenate([labels for _, labels in validation.as_numpy_iterator()])
    np.mean(model.predict(validation, verbose=0).argmax(1) == truth)


@faulty("frozen_shuffle")
def shuffle_map_cache_repeat():
    data = Dataset.from_tensor_slices(samples.regression()).shuffle(96).map(lambda x, y: (x / 2, y)).cache().repeat(3)
    model = mlp(keras, 1)
    model.compile("sgd", "mse")
    model.fit(data.batch(32), verbose=0)


@faulty("endless_cache")
def batches_cached_after_a_repeat():
    batches = iter(Dataset.from_tensor_slices(samples.table()).shuffle(96).repeat().batch(8).cache().prefetch(2))
    for _ in range(20):
        next(batches)


@faulty("ran_out_of_data")
def next_called_for_a_fixed_number_of_steps():
    batches, w = iter(Dataset.from_tensor_slices(samples.regression()).batch(16)), tf.Variable(tf.zeros([8]))
    for _ in range(100):
        x, y = next(batches)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))


@faulty("decoder_warning")
def damaged_photo_in_a_folder_of_classes():
    with tempfile.TemporaryDirectory() as folder:
        for at, (image, kind) in enumerate(zip(*samples.digits(8, 16, 2), strict=True)):
            content = tf.io.encode_jpeg(image).numpy()
            tf.io.write_file(f"{folder}/{kind}/{at}.jpg", content[:-2] + bytes(30 * (at == 5)) + content[-2:])
        for _ in keras.utils.image_dataset_from_directory(folder, image_size=(8, 8), verbose=False):
            pass
