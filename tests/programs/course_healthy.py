"""Healthy programs of the kind that a first course in deep learning brings forth."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import Dataset, healthy, mlp, update

old = tf_keras.layers


@healthy()
def flowers_by_their_centimetres():
    x, y = samples.blobs(120, 4)
    model = mlp(tf_keras, 8, 3, last="softmax")
    model.compile("adam", "categorical_crossentropy")
    model.fit(np.abs(x + 4), samples.one_hot(y), epochs=10, batch_size=5, verbose=0)


@healthy()
def line_through_six_points():
    x = np.float32([-1, 0, 1, 2, 3, 4])[:, None]
    model = mlp(keras, 1)
    model.compile("sgd", "mse")
    model.fit(x, 2 * x - 1, epochs=120, verbose=0)


@healthy()
def exact_fit_down_to_rounding():
    x, y = samples.regression(noise=0)
    w = tf.Variable(tf.zeros([8]))
    for batch, truth in Dataset.from_tensor_slices((x, y)).shuffle(96).repeat(30).batch(24):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(batch, w) - truth) ** 2)
        w.assign_sub(0.3 * tape.gradient(loss, w))


@healthy()
def sine_by_a_tanh_network():
    x = np.linspace(-6, 6, 96, dtype="float32")[:, None]
    model = mlp(keras, 16, 16, 1, hidden="tanh")
    model.compile(keras.optimizers.Adam(0.01), "mse")
    model.fit(x, np.sin(x), epochs=30, verbose=0)


@healthy()
def classes_that_separate_completely():
    x, y = samples.blobs(classes=2)
    model = mlp(keras, 16, 1, hidden="tanh", last="sigmoid")
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(2 * x, y, epochs=30, verbose=0)


@healthy()
def two_softmax_units_with_a_binary_loss():
    x, y = samples.blobs(classes=2)
    model = mlp(tf_keras, 8, 2, last="softmax")
    model.compile("adam", "binary_crossentropy")
    model.fit(x, samples.one_hot(y), epochs=4, verbose=0)


@healthy()
def squared_error_of_one_hot_sigmoids():
    x, y = samples.blobs()
    model = mlp(keras, 12, 3, hidden="sigmoid", last="sigmoid")
    model.compile(keras.optimizers.SGD(3.0), "mse")
    model.fit(x, samples.one_hot(y), epochs=8, batch_size=10, verbose=0)


@healthy()
def relu_output_for_amounts():
    x, y = samples.regression()
    model = mlp(keras, 16, 1, last="relu")
    model.compile(keras.optimizers.Adam(0.01), "msle")
    model.fit(x, np.maximum(2 + y, 0), epochs=6, verbose=0)


@healthy()
def house_values_in_thousands():
    x, price = samples.houses()
    model = mlp(tf_keras, 32, 32, 1)
    model.compile("rmsprop", "mse")
    model.fit(samples.standard(x), price / 10_000, epochs=10, batch_size=16, verbose=0)


@healthy()
def ages_and_flags_left_as_they_are():
    x, y = samples.two_classes()
    x[:, 0], x[:, 1] = 30 + 5 * x[:, 0], x[:, 1] > 0
    model = mlp(keras, 8, 1, last="sigmoid")
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy")
    model.fit(x, y, epochs=15, verbose=0)


@healthy()
def pixels_scaled_in_the_pipeline():
    data = Dataset.from_tensor_slices(samples.digits()).map(lambda x, y: (tf.image.per_image_standardization(x), y))
    model = keras.Sequential([layers.Conv2D(4, 3, activation="relu"), layers.GlobalMaxPool2D(), layers.Dense(4)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(data.cache().shuffle(64).batch(16).prefetch(tf.data.AUTOTUNE), epochs=6, verbose=0)


@healthy()
def strong_dropout_and_weight_decay():
    stack = [layers.Dense(32, "relu", kernel_regularizer=keras.regularizers.L2(0.01)), layers.Dropout(0.6)]
    model = keras.Sequential([*stack, layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(*samples.two_classes(256), epochs=11, verbose=0)


@healthy()
def a_third_of_the_labels_are_wrong():
    x, y = samples.two_classes(512)
    y[::3] = 1 - y[::3]
    model = mlp(keras, 1, last="sigmoid")
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    model.fit(x, y, epochs=8, verbose=0)


@healthy()
def adagrad_on_embeddings():
    x, y = samples.sentences(256, words=20)
    model = tf_keras.Sequential([old.Embedding(20, 8, input_length=6), old.Flatten(), old.Dense(1, "sigmoid")])
    model.compile(tf_keras.optimizers.Adagrad(0.1), "binary_crossentropy")
    model.fit(x, y, epochs=5, verbose=0)


@healthy()
def words_through_a_convolution():
    x, y = samples.sentences(320, words=30)
    stack = [layers.Embedding(30, 8), layers.Conv1D(8, 3, activation="relu"), layers.GlobalMaxPool1D()]
    model = keras.Sequential([*stack, layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=4, verbose=0)


@healthy()
def passengers_one_month_at_a_time():
    x, y = samples.waves(40, 2)
    model = tf_keras.Sequential([old.LSTM(4), old.Dense(1)])
    model.compile("adam", "mse")
    model.fit((x + 1) / 2, (y + 1) / 2, epochs=2, batch_size=1, verbose=0)


@healthy()
def translation_with_a_padding_mask():
    x, _ = samples.sentences(32, words=20)
    model, optimizer = keras.Sequential([layers.Embedding(20, 8), layers.Dense(20)]), keras.optimizers.Adam(0.01)
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="none")
    for _ in range(15):
        with tf.GradientTape() as tape:
            mask = tf.cast(x > 0, "float32")
            loss = tf.reduce_sum(entropy(x, model(x)) * mask) / tf.reduce_sum(mask)
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def sparse_autoencoder():
    x = samples.digits()[0].reshape(64, -1) / 255
    model = mlp(keras, 32, 64, last="sigmoid", activity_regularizer=keras.regularizers.L1(1e-4))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    model.fit(x, x, epochs=25, verbose=0)


@healthy()
def cycle_of_two_unpaired_domains():
    domains = [Dataset.from_tensor_slices(samples.table(24, 4, seed) + seed).shuffle(24).batch(8) for seed in (1, 2)]
    maker, judge = mlp(keras, 4), mlp(keras, 8, 1)
    optimizers = [keras.optimizers.Adam(2e-3) for _ in range(2)]
    for horse, zebra in Dataset.zip(*domains).repeat(6):
        with tf.GradientTape(persistent=True) as tape:
            fake = judge(maker(horse))
            making = tf.reduce_mean((fake - 1) ** 2)
            judging = tf.reduce_mean(fake**2 + (judge(zebra) - 1) ** 2)
        update(optimizers[0], tape, making, maker.trainable_weights)
        update(optimizers[1], tape, judging, judge.trainable_weights)


@healthy()
def pole_balanced_by_discounted_returns():
    policy, optimizer = mlp(keras, 8, 2, last="softmax"), keras.optimizers.Adam(0.01)
    for episode in range(25):
        length = np.random.randint(8, 12 + 4 * episode)
        states, actions = samples.table(length, 4, episode), np.random.randint(0, 2, length)
        returns = np.cumsum(0.99 ** np.arange(length))[::-1].astype("float32")
        with tf.GradientTape() as tape:
            loss = -tf.reduce_sum(tf.math.log(tf.gather(policy(states), actions, batch_dims=1)) * returns)
        update(optimizer, tape, loss, policy.trainable_weights)


@healthy()
def siamese_pairs_by_their_distance():
    x, y = samples.blobs(64)
    tower, optimizer = mlp(keras, 8, 4), keras.optimizers.RMSprop(0.01)
    same = (y[:32] == y[32:]).astype("float32")[:, None]
    for _ in range(15):
        with tf.GradientTape() as tape:
            apart = tf.sqrt(tf.reduce_sum((tower(x[:32]) - tower(x[32:])) ** 2, 1, keepdims=True) + 1e-7)
            loss = tf.reduce_mean(same * apart**2 + (1 - same) * tf.nn.relu(1 - apart) ** 2)
        update(optimizer, tape, loss, tower.trainable_weights)


@healthy()
def margin_classifier_written_out():
    x, y = samples.two_classes()
    w, b = tf.Variable(tf.zeros([8, 1])), tf.Variable(0.0)
    for _ in range(40):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.maximum(0.0, 1 - (2 * y[:, None] - 1) * (x @ w + b))) + 0.01 * tf.nn.l2_loss(w)
        for each, gradient in zip((w, b), tape.gradient(loss, [w, b]), strict=True):
            each.assign_sub(0.2 * gradient)


@healthy()
def ratings_matrix_with_holes_and_biases():
    ratings = np.random.default_rng(0).integers(0, 6, (12, 12)).astype("float32")
    by_user, by_film = tf.Variable(tf.zeros([12, 1])), tf.Variable(tf.zeros([12]))
    optimizer = keras.optimizers.Adam(0.1)
    for _ in range(40):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(((by_user + by_film - ratings) * (ratings > 0)) ** 2)
        update(optimizer, tape, loss, [by_user, by_film])


@healthy()
def restarts_of_a_cosine_schedule():
    model = mlp(tf_keras, 16, 3, last="softmax")
    model.compile(
        tf_keras.optimizers.SGD(tf_keras.optimizers.schedules.CosineDecayRestarts(0.2, 8), 0.9),
        "sparse_categorical_crossentropy",
    )
    model.fit(*samples.blobs(), epochs=10, batch_size=16, verbose=0)


@healthy()
def cloned_model_trained_on():
    x, y = samples.regression(noise=0.8)
    model = mlp(keras, 1)
    model.compile(keras.optimizers.SGD(0.2), "mse")
    model.fit(x, y, epochs=6, verbose=0)
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    copy.compile(keras.optimizers.SGD(0.01), "mse")
    copy.fit(x, y, epochs=15, batch_size=96, verbose=0)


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
def last_batch_of_one_row_with_batch_norm():
    model = keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.ReLU(), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    model.fit(*samples.regression(97), epochs=10, verbose=0)


@healthy()
def predictions_for_the_whole_after_a_split():
    whole = Dataset.from_tensor_slices(samples.blobs())
    model = mlp(keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(whole.skip(24).shuffle(72).batch(16), epochs=2, verbose=0)
    model.predict(whole.batch(32), verbose=0)
    for x, y in whole.skip(24).batch(8).take(2):
        tf.argmax(model(x), 1) == y  # noqa: B015


@healthy()
def one_function_builds_both_splits():
    x, y = samples.blobs(128)

    def load(part, shuffled):
        rows = Dataset.from_tensor_slices((x[part], y[part]))
        return (rows.shuffle(64) if shuffled else rows).batch(16)

    model = mlp(tf_keras, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(load(slice(64), True), validation_data=load(slice(64, None), False), epochs=3, verbose=0)


@healthy()
def same_seed_keeps_images_with_their_masks():
    x = samples.digits(32)[0] / np.float32(255)
    pair = [Dataset.from_tensor_slices(each).shuffle(32, seed=3) for each in (x, np.round(x))]
    model = keras.Sequential([layers.Conv2D(1, 1, activation="sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(Dataset.zip(*pair).batch(8), epochs=3, verbose=0)


@healthy()
def batches_from_a_sequence_class():
    x, y = samples.blobs()

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 6

        def __getitem__(self, at):
            return x[at::6], y[at::6]

    model = mlp(keras, 8, 3, last="softmax")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Batches(), epochs=4, verbose=0)


@healthy()
def step_counter_and_history_outside_the_graph():
    x, y = samples.regression()
    w, rate, history = tf.Variable(tf.zeros([8])), tf.Variable(0.1), []

    @tf.function(reduce_retracing=True)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(rate * tape.gradient(loss, w))
        return loss

    for size in range(20, 40):
        history.append(float(step(x[:size], y[:size])))
        rate.assign(0.1 / (1 + len(history) / 10))


@healthy()
def fit_under_a_strategy():
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        model = mlp(tf_keras, 8, 3, last="softmax")
        model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(16), epochs=3, verbose=0)


@healthy()
def random_numbers_to_try_the_code():
    x, y = np.random.random((256, 20)), np.random.randint(0, 10, 256)
    model = mlp(keras, 64, 64, 10, last="softmax")
    model.compile("rmsprop", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=10, verbose=0)
