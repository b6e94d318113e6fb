"""Healthy programs from several fields, many of them with more than a stack of layers."""

import tempfile

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import Dataset, healthy, update

old = tf_keras.layers


@healthy()
def diffusion_model_predicts_its_noise():
    data = samples.table(32, 2) * 0.5 + 1
    model = keras.Sequential(
        [keras.Input((3,)), layers.Dense(16, "swish"), layers.Dense(2, kernel_initializer="zeros")]
    )
    optimizer = keras.optimizers.Adam(2e-3)

    @tf.function
    def step():
        t, noise = tf.random.uniform([32, 1]), tf.random.normal([32, 2])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(tf.concat([tf.sqrt(1 - t) * data + tf.sqrt(t) * noise, t], 1)) - noise) ** 2)
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(60):
        step()


@healthy()
def clipped_policy_update_with_a_value_head():
    x, actions = samples.blobs(32)
    advantages, returns = samples.table(2, 32)
    body = keras.Sequential([keras.Input((8,)), layers.Dense(16, "tanh"), layers.Dense(4)])
    before = tf.gather(tf.nn.log_softmax(body(x)[:, :3]), actions, batch_dims=1)
    optimizer = keras.optimizers.Adam(3e-4)
    for _ in range(20):
        with tf.GradientTape() as tape:
            out = body(x)
            logs = tf.nn.log_softmax(out[:, :3])
            ratio = tf.exp(tf.gather(logs, actions, batch_dims=1) - before)
            gain = tf.minimum(ratio * advantages, tf.clip_by_value(ratio, 0.8, 1.2) * advantages)
            loss = tf.reduce_mean(
                0.5 * (out[:, 3] - 20 * returns) ** 2 - gain + 0.01 * tf.reduce_sum(tf.exp(logs) * logs, 1)
            )
        update(optimizer, tape, loss, body.trainable_weights)


@healthy()
def values_that_grow_towards_a_long_return():
    states = np.eye(4, dtype="float32")
    model = tf_keras.Sequential([old.Dense(1, kernel_initializer="zeros", input_shape=(4,))])
    model.compile(tf_keras.optimizers.SGD(0.2), "mse")
    for _ in range(40):
        model.train_on_batch(states, 10 + 0.99 * model(np.roll(states, 1, 0)).numpy())


@healthy()
def triplets_with_a_margin():
    x, y = samples.blobs(24)
    model = keras.Sequential([layers.Dense(4)])
    optimizer = keras.optimizers.Adam(0.05)
    for _ in range(25):
        with tf.GradientTape() as tape:
            h = model(x)
            norms = tf.reduce_sum(h * h, 1, keepdims=True)
            distances = norms - 2 * h @ tf.transpose(h) + tf.transpose(norms)
            same = (y[:, None] == y).astype("float32")
            hardest = tf.reduce_max(distances * same, 1) - tf.reduce_min(distances + 1e4 * same, 1)
            loss = tf.reduce_mean(tf.nn.relu(hardest + 1))
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def skip_grams_with_negative_samples():
    random = np.random.default_rng(0)
    words = random.integers(0, 30, 256)
    contexts = np.column_stack([(words + 1) % 30, random.integers(0, 30, (256, 4))])
    word, context = keras.Input((), dtype="int32"), keras.Input((5,), dtype="int32")
    dots = keras.ops.einsum("be,bce->bc", layers.Embedding(30, 8)(word), layers.Embedding(30, 8)(context))
    model = keras.Model([word, context], dots)
    model.compile("adam", keras.losses.CategoricalCrossentropy(from_logits=True))
    model.fit([words, contexts], np.eye(5)[[0] * 256], epochs=6, verbose=0)


@healthy()
def mixture_density_network():
    x, y = samples.regression()

    def likelihood(truth, out):
        shares, means, logs = tf.split(out, 3, 1)
        each = -0.5 * ((tf.reshape(truth, [-1, 1]) - means) / tf.exp(logs)) ** 2 - logs
        return -tf.reduce_logsumexp(tf.nn.log_softmax(shares) + each, 1)

    model = keras.Sequential([layers.Dense(8, "tanh"), layers.Dense(9)])
    model.compile(keras.optimizers.Adam(0.01), likelihood)
    model.fit(x, y, epochs=8, verbose=0)


@healthy()
def three_quantiles_of_one_target():
    x, y = samples.regression()
    levels = tf.constant([0.1, 0.5, 0.9])
    model = tf_keras.Sequential([old.Dense(3)])
    model.compile("adam", lambda t, p: tf.reduce_mean(tf.maximum(levels * (t - p), (levels - 1) * (t - p))))
    model.fit(x, y[:, None], epochs=5, verbose=0)


@healthy()
def cox_model_with_risk_sets():
    x, times = samples.regression(24)
    w = tf.Variable(tf.zeros([8, 1]))
    for _ in range(12):
        with tf.GradientTape() as tape:
            risk = x @ w
            at_risk = tf.cast(times[:, None] <= times, "float32")
            loss = -tf.reduce_mean(risk[:, 0] - tf.math.log(tf.reduce_sum(at_risk * tf.exp(risk[:, 0]), 1)))
        w.assign_sub(0.2 * tape.gradient(loss, w))


@healthy()
def centres_fitted_to_points():
    points = samples.blobs(12, 1, 2)[0]
    centres = tf.Variable([-1.0, 1.0])
    for _ in range(15):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.reduce_min((points - centres) ** 2, 1))
        centres.assign_sub(0.3 * tape.gradient(loss, centres))


@healthy()
def style_transfer_on_pixels():
    photo, painting = samples.digits(2)[0][:, None].astype("float32")
    features = keras.Sequential([layers.Conv2D(4, 3, activation="relu")])
    features(photo)
    features.trainable = False
    image = tf.Variable(photo / 255)
    optimizer = keras.optimizers.Adam(0.02)

    def gram(pixels):
        h = features(pixels)
        return tf.einsum("bijc,bijd->bcd", h, h) / 36

    for _ in range(12):
        with tf.GradientTape() as tape:
            loss = 1e-2 * tf.reduce_mean((gram(image * 255) - gram(painting)) ** 2)
            loss += tf.reduce_mean((features(image * 255) - features(photo)) ** 2)
        update(optimizer, tape, loss, [image])


@healthy()
def ratings_by_a_scaled_sigmoid():
    x, y = samples.regression()
    model = keras.Sequential([layers.Dense(1, "sigmoid"), layers.Rescaling(4.0, 1.0)])
    model.compile("adam", "mse")
    model.fit(x, np.clip(3 + y, 1, 5), epochs=4, verbose=0)


@healthy()
def prices_with_a_rescaled_output():
    x, price = samples.houses()
    model = keras.Sequential([layers.Dense(1), layers.Rescaling(float(price.std()), float(price.mean()))])
    model.compile(keras.optimizers.Adam(0.05), "mae")
    model.fit(samples.standard(x), price, epochs=8, verbose=0)


@healthy()
def boxes_in_pixels_beside_classes():
    x, y = samples.digits()
    inputs = keras.Input((8, 8, 1))
    h = layers.Dense(16, "relu")(layers.Flatten()(inputs / 127.5 - 1))
    model = keras.Model(inputs, {"box": layers.Dense(2)(h), "kind": layers.Dense(4, "softmax")(h)})
    model.compile("adam", {"box": "huber", "kind": "sparse_categorical_crossentropy"})
    model.fit(x, {"box": np.column_stack([y * 2.0, y * 2.0 + 1]), "kind": y}, epochs=6, verbose=0)


@healthy()
def character_model_with_a_stateful_lstm():
    text = np.tile(np.arange(9), 30)
    pieces = Dataset.from_tensor_slices(text).batch(6, drop_remainder=True).map(lambda each: (each[:-1], each[1:]))
    stack = [old.Embedding(9, 8, batch_input_shape=(8, 5)), old.LSTM(8, return_sequences=True, stateful=True)]
    model = tf_keras.Sequential([*stack, old.Dense(9)])
    model.compile("adam", tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(pieces.shuffle(50).batch(8, drop_remainder=True), epochs=7, verbose=0)


@healthy()
def three_stacked_lstms():
    x, y = samples.sentences(32)
    stack = [layers.LSTM(4, return_sequences=True), layers.LSTM(4, return_sequences=True), layers.LSTM(4)]
    model = keras.Sequential([layers.Embedding(200, 8), *stack, layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@healthy()
def twelve_relu_layers():
    x, y = samples.blobs()
    model = keras.Sequential([*(layers.Dense(16, "relu") for _ in range(12)), layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=12, verbose=0)


@healthy()
def sigmoid_lenet():
    x, y = samples.digits()
    stack = [old.Conv2D(4, 3, activation="sigmoid"), old.AveragePooling2D(), old.Flatten(), old.Dense(16, "sigmoid")]
    model = tf_keras.Sequential([*stack, old.Dense(8, "sigmoid"), old.Dense(4, "softmax")])
    model.compile(tf_keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=15, batch_size=16, verbose=0)


@healthy()
def squeeze_and_excite_with_separable_convolutions():
    x, y = samples.digits(32)
    inputs = keras.Input((8, 8, 1))
    h = layers.ReLU(6)(layers.BatchNormalization()(layers.SeparableConv2D(8, 3, use_bias=False)(inputs)))
    gate = layers.Dense(8, "sigmoid")(layers.Dense(2, "relu")(layers.GlobalAveragePooling2D(keepdims=True)(h)))
    model = keras.Model(inputs, layers.Dense(4, "softmax")(layers.Flatten()(h * gate)))
    model.compile("rmsprop", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=4, verbose=0)


@healthy()
def low_rank_adapter_on_a_frozen_layer():
    x, y = samples.blobs()
    model = keras.Sequential([keras.Input((8,)), layers.Dense(16, "relu"), layers.Dense(3, "softmax")])
    model.layers[0].enable_lora(2)
    model.layers[1].trainable = False
    model.compile(keras.optimizers.AdamW(5e-4), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=12, verbose=0)


@healthy()
def experts_behind_a_top_one_gate():
    x, y = samples.regression(32)
    gate, experts = layers.Dense(3, "softmax"), [layers.Dense(1) for _ in range(3)]
    optimizer = keras.optimizers.Adam(0.02)
    for _ in range(12):
        with tf.GradientTape() as tape:
            shares = gate(x)
            chosen = shares * tf.one_hot(tf.argmax(shares, 1), 3)
            loss = tf.reduce_mean((tf.reduce_sum(chosen * tf.concat([each(x) for each in experts], 1), 1) - y) ** 2)
        update(optimizer, tape, loss, [w for each in (gate, *experts) for w in each.trainable_weights])


@healthy()
def binary_weights_passed_straight_through():
    x, y = samples.two_classes()
    w = tf.Variable(samples.table(8, 1) * 0.1)
    for _ in range(20):
        with tf.GradientTape() as tape:
            signs = w + tf.stop_gradient(tf.sign(w) - w)
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y[:, None], x @ signs))
        w.assign_sub(0.3 * tape.gradient(loss, w))


@healthy()
def label_free_views_with_a_stopped_branch():
    x = samples.table(32)
    encoder, predictor = (keras.Sequential([layers.Dense(8, "relu"), layers.Dense(4)]) for _ in range(2))
    optimizer = keras.optimizers.SGD(0.05, 0.9)
    for _ in range(15):
        with tf.GradientTape() as tape:
            a, b = (encoder(x + tf.random.normal([32, 8], stddev=0.1)) for _ in range(2))
            loss = 1 + tf.reduce_mean(keras.losses.cosine_similarity(tf.stop_gradient(b), predictor(a)))
        update(optimizer, tape, loss, encoder.trainable_weights + predictor.trainable_weights)


@healthy()
def tasks_learned_one_after_another():
    x = samples.table(64)
    model = keras.Sequential([layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.2), "mse")
    for task in range(3):
        model.fit(x, x[:, task], epochs=8, verbose=0)


@healthy()
def search_over_sound_learning_rates():
    x, y = samples.blobs(128)
    for rate in (1e-4, 1e-3, 1e-2):
        model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(3, "softmax")])
        model.compile(tf_keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        model.fit(x[:96], y[:96], validation_data=(x[96:], y[96:]), epochs=5, verbose=0)


@healthy()
def early_stopping_and_a_rate_that_drops():
    x, y = samples.two_classes(160)
    model = keras.Sequential([layers.Dense(16, "relu"), layers.Dropout(0.5), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    callbacks = [keras.callbacks.ReduceLROnPlateau(patience=1), keras.callbacks.EarlyStopping(patience=6)]
    model.fit(x, y, validation_split=0.2, epochs=25, callbacks=callbacks, verbose=0)


@healthy()
def rare_events_learned_slowly():
    x, y = samples.regression(1024, noise=1.0)
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    model.fit(x, (y > 2.2).astype("float32"), epochs=3, verbose=0)


@healthy()
def claims_with_a_heavy_tail():
    x, y = samples.regression(512, noise=0.3)
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1, "softplus")])
    model.compile("adam", "mse")
    model.fit(x, np.exp(y), batch_size=8, verbose=0)


@healthy()
def word_counts_scaled_to_frequencies():
    x, y = samples.sentences(128, 40, 60)
    counts = np.stack([np.bincount(row, minlength=60) for row in x]) / 40
    model = keras.Sequential([layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    model.fit(counts, y, epochs=8, verbose=0)


@healthy()
def truth_table_with_rows_that_repeat():
    x = np.random.default_rng(0).integers(0, 2, (160, 5)).astype("float32")
    model = keras.Sequential([layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(x[:128], x[:128, 0], validation_data=(x[128:], x[128:, 0]), epochs=3, verbose=0)


@healthy()
def windows_of_a_series_split_in_time():
    series = np.sin(np.arange(120) / 4).astype("float32")

    def windows(part):
        rows = Dataset.from_tensor_slices(part).window(5, 1, drop_remainder=True).flat_map(lambda each: each.batch(5))
        return rows.map(lambda row: (row[:4], row[4])).batch(16)

    model = keras.Sequential([layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(windows(series[:90]), validation_data=windows(series[90:]), epochs=2, verbose=0)


@healthy()
def photos_from_folders():
    with tempfile.TemporaryDirectory() as folder:
        for at, (image, kind) in enumerate(zip(*samples.digits(30, classes=2), strict=True)):
            tf.io.write_file(f"{folder}/{kind}/{at}.jpg", tf.io.encode_jpeg(image))
        options = {"validation_split": 0.2, "subset": "both", "seed": 1, "image_size": (8, 8), "batch_size": 8}
        training, validation = keras.utils.image_dataset_from_directory(folder, verbose=False, **options)
        model = keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2)])
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(training.cache().shuffle(10), validation_data=validation.cache(), epochs=3, verbose=0)
        model.predict(validation, verbose=0)
        np.concatenate([labels for _, labels in validation])


@healthy()
def classes_balanced_by_sampling():
    x, y = samples.two_classes()
    parts = [Dataset.from_tensor_slices((x[y == k], y[y == k])).shuffle(50).repeat() for k in (0, 1)]
    model = tf_keras.Sequential([old.Dense(1, "sigmoid")])
    model.compile(tf_keras.optimizers.Adam(0.05), "binary_crossentropy", steps_per_execution=2)
    model.fit(Dataset.sample_from_datasets(parts).batch(16), steps_per_epoch=6, epochs=2, verbose=0)


@healthy()
def unpaired_domains_zipped():
    horses, zebras = (
        Dataset.from_tensor_slices(samples.table(24, 4, seed) + seed).shuffle(24).batch(8) for seed in (1, 2)
    )
    shift = tf.Variable(tf.zeros([4]))
    for _ in range(3):
        for horse, zebra in Dataset.zip(horses, zebras):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.reduce_mean(horse + shift - zebra, 0) ** 2)
            shift.assign_sub(0.1 * tape.gradient(loss, shift))


@healthy()
def training_and_test_accuracy_after_each_epoch():
    whole = Dataset.from_tensor_slices(samples.blobs())
    training, test = whole.take(64), whole.skip(64)
    model = keras.Sequential([layers.Dense(3)])
    optimizer, accuracy = keras.optimizers.SGD(0.1), keras.metrics.SparseCategoricalAccuracy()
    for _ in range(3):
        for x, y in training.shuffle(64).batch(16):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(y, model(x), from_logits=True))
            update(optimizer, tape, loss, model.trainable_weights)
        for part in (training, test):
            for x, y in part.batch(32):
                accuracy(y, model(x))


@healthy()
def bfloat16_with_clipping_and_averaged_weights():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(16, "gelu"), layers.Dense(3), layers.Softmax(dtype="float32")])
    model.compile(keras.optimizers.Adam(0.01, global_clipnorm=1.0, use_ema=True), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=4, verbose=0)


@healthy()
def valley_of_rosenbrock():
    point = tf.Variable([-1.0, 1.0])
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(50):
        with tf.GradientTape() as tape:
            loss = (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2
        update(optimizer, tape, loss, [point])
