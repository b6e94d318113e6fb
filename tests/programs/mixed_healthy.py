"""Healthy programs, about half of which look like a faulty one."""

import tempfile

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import Dataset, healthy, mlp, update

old = tf_keras.layers


def classify(model, x, y, optimizer="adam", **options):
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, verbose=0, **options)


@healthy()
def small_vgg_for_two_epochs():
    x, y = samples.digits(128)
    stack = [layers.Conv2D(8, 3, padding="same", activation="relu") for _ in range(4)]
    model = keras.Sequential(
        [*stack, layers.MaxPool2D(), layers.Flatten(), layers.Dense(16, "relu"), layers.Dense(4, "softmax")]
    )
    classify(model, x / 255, y, keras.optimizers.SGD(0.01, 0.9), epochs=2, batch_size=8)


@healthy()
def patches_with_learned_positions():
    x, y = samples.digits()
    inputs = keras.Input((8, 8, 1))
    h = layers.Reshape((4, 8))(layers.Conv2D(8, 4, 4)(layers.Rescaling(1 / 255)(inputs)))
    h = h + layers.MultiHeadAttention(2, 4, dropout=0.1)(*[layers.LayerNormalization()(h)] * 2)
    model = keras.Model(inputs, layers.Dense(4, "softmax")(layers.Flatten()(h)))
    classify(model, x, y, keras.optimizers.AdamW(3e-4), epochs=6, batch_size=16)


@healthy()
def graph_convolution_with_few_labels():
    x, y = samples.blobs(30)
    links = (y[:, None] == y) / np.bincount(y)[y].astype("float32")
    first, second, optimizer = layers.Dense(8, "relu"), layers.Dense(3), keras.optimizers.Adam(0.01)
    for _ in range(20):
        with tf.GradientTape() as tape:
            logits = second(links.astype("float32") @ first(x))
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y[:9], logits[:9]))
        update(optimizer, tape, loss, first.weights + second.weights)


@healthy()
def heat_maps_that_are_mostly_empty():
    x = samples.digits(32)[0] / 255
    model = keras.Sequential([layers.Conv2D(4, 3, padding="same", activation="relu"), layers.Conv2D(1, 1)])
    model.compile("adam", "mse")
    model.fit(x, (x > 0.97).astype("float32"), epochs=10, batch_size=8, verbose=0)


@healthy()
def softmax_over_one_key_in_attention():
    x, y = samples.regression(32)
    inputs = keras.Input((1, 8))
    h = inputs + layers.Attention()([inputs, inputs])
    model = keras.Model(inputs, layers.Dense(1)(layers.Flatten()(h)))
    model.compile("sgd", "mse")
    model.fit(x[:, None], y, epochs=12, verbose=0)


@healthy()
def class_weights_broadcast_over_rows():
    x, y = samples.blobs(3 * 3)
    w = tf.Variable(tf.zeros([8, 3]))
    for _ in range(12):
        with tf.GradientTape() as tape:
            each = -tf.one_hot(y, 3) * tf.nn.log_softmax(x @ w) * [1.0, 2.0, 0.5]
            loss = tf.reduce_mean(each * np.linspace(0.5, 1.5, 9, dtype="float32")[:, None])
        w.assign_sub(0.3 * tape.gradient(loss, w))


@healthy()
def kernel_discrepancy_of_two_samples():
    wanted, shift = samples.table(16, 1) + 1, tf.Variable(0.0)

    def kernel(a, b):
        return tf.reduce_mean(tf.exp(-tf.square(a - tf.transpose(b))))

    for _ in range(20):
        with tf.GradientTape() as tape:
            made = samples.table(16, 1, 7) + shift
            loss = kernel(made, made) + kernel(wanted, wanted) - 2 * kernel(made, wanted)
        shift.assign_sub(0.3 * tape.gradient(loss, shift))


@healthy()
def ordered_grades_as_rising_thresholds():
    x, y = samples.regression()
    model = mlp(tf_keras, 8, 4, last="sigmoid")
    model.compile("adam", "binary_crossentropy")
    model.fit(x, (y[:, None] > [-1, -0.3, 0.3, 1]).astype("float32"), epochs=8, verbose=0)


@healthy()
def shares_of_a_budget_by_a_softmax():
    x = samples.table()
    model = mlp(keras, 8, 4, last="softmax")
    model.compile("adam", "mae")
    model.fit(x, tf.nn.softmax(x[:, :4]).numpy(), epochs=8, verbose=0)


@healthy()
def average_of_two_softmaxes():
    inputs = keras.Input((8,))
    model = keras.Model(inputs, layers.average([layers.Dense(3, "softmax")(inputs) for _ in range(2)]))
    classify(model, *samples.blobs(), epochs=5)


@healthy()
def unknown_labels_marked_minus_one():
    x, y = samples.two_classes()
    y[::4] = -1

    def known_only(truth, guess):
        known = truth >= 0
        return keras.losses.binary_crossentropy(truth[known], guess[known])

    model = mlp(keras, 8, 1, last="sigmoid")
    model.compile("adam", known_only)
    model.fit(x, y[:, None], epochs=5, verbose=0)


@healthy()
def steering_angle_with_a_little_overshoot():
    x, y = samples.regression()
    model = mlp(tf_keras, 8, 1, last="tanh")
    model.compile("adam", "mse")
    model.fit(x, np.tanh(y) + np.random.normal(0, 0.05, 96), epochs=8, verbose=0)


@healthy()
def incomes_through_a_logarithm():
    x, price = samples.houses()
    model = keras.Sequential([layers.Lambda(tf.math.log1p), layers.Dense(8, "relu"), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mse")
    model.fit(x, np.log(price), epochs=10, verbose=0)


@healthy()
def standardized_by_hand_in_the_step():
    x, price = samples.houses()
    w, optimizer = tf.Variable(tf.zeros([3, 1])), tf_keras.optimizers.SGD(0.1)

    @tf.function
    def step(rows, truth):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(((rows - x.mean(0)) / x.std(0) @ w - (truth - price.mean()) / price.std()) ** 2)
        update(optimizer, tape, loss, [w])

    for batch in Dataset.from_tensor_slices((x, price[:, None])).shuffle(96).batch(16).repeat(8):
        step(*batch)


@healthy()
def buckets_and_lookups_of_raw_columns():
    x, price = samples.houses()
    inputs = keras.Input((1,))
    h = layers.Embedding(5, 4)(layers.Discretization([1000, 2000, 3000])(inputs))
    model = keras.Model(inputs, layers.Dense(1)(layers.Flatten()(h)))
    model.compile(keras.optimizers.Adam(0.03), "mse")
    model.fit(x[:, 2:], samples.standard(price), epochs=8, verbose=0)


@healthy()
def reviews_as_text():
    texts = [f"{('bad', 'good')[at % 2]} film number {at % 7}" for at in range(64)]
    words = old.TextVectorization(output_sequence_length=4)
    words.adapt(texts)
    model = tf_keras.Sequential([words, old.Embedding(20, 8), old.GlobalAveragePooling1D(), old.Dense(2, "softmax")])
    classify(model, Dataset.from_tensor_slices((texts, np.arange(64) % 2)).shuffle(64).batch(16), None, epochs=10)


@healthy()
def fine_tuning_at_two_hundred_thousandths():
    x, y = samples.blobs()
    model = mlp(keras, 16, 3, last="softmax")
    classify(model, x, y, keras.optimizers.Adam(0.03), epochs=6)
    classify(model, x + 0.3, y, keras.optimizers.Adam(2e-5), epochs=20)


@healthy()
def warm_up_by_a_callback():
    warming = keras.callbacks.LearningRateScheduler(lambda epoch: 1e-6 * 3.0**epoch)
    classify(mlp(keras, 16, 3, last="softmax"), *samples.blobs(), epochs=9, callbacks=[warming])


@healthy()
def warm_up_by_hand():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8]))
    for at in range(30):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_sub(0.1 * at / 200 * tape.gradient(loss, w))


@healthy()
def penalty_that_is_phased_in():
    x = samples.table()
    model, optimizer, weight = mlp(keras, 4, 8), keras.optimizers.Adam(0.01), tf.Variable(0.0)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - x) ** 2) + weight * tf.reduce_sum(model.layers[0](x) ** 2) / 96
        update(optimizer, tape, loss, model.trainable_weights)

    for at in range(40):
        weight.assign(at / 40)
        step()


@healthy()
def adversarial_training_with_a_reversed_gradient():
    @tf.custom_gradient
    def reverse(h):
        return tf.identity(h), lambda gradient: -0.3 * gradient

    x, y = samples.blobs()
    body, head, domain = layers.Dense(8, "relu"), layers.Dense(3), layers.Dense(1)
    optimizer, domains = keras.optimizers.Adam(0.01), (np.arange(96) % 2).astype("float32")[:, None]
    for _ in range(30):
        with tf.GradientTape() as tape:
            h = body(x + domains)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, head(h)))
            loss += tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(domains, domain(reverse(h))))
        update(optimizer, tape, loss, body.weights + head.weights + domain.weights)


@healthy()
def actor_and_critic_for_continuous_actions():
    states, actor, critic = samples.table(32, 3), mlp(keras, 8, 1, last="tanh"), mlp(keras, 16, 1)
    optimizers = [keras.optimizers.Adam(0.01) for _ in range(2)]
    for _ in range(25):
        tried = np.random.uniform(-1, 1, (32, 1)).astype("float32")
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((critic(tf.concat([states, tried], 1)) + (tried - states[:, :1]) ** 2) ** 2)
        update(optimizers[0], tape, loss, critic.trainable_weights)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(critic(tf.concat([states, actor(states)], 1)))
        update(optimizers[1], tape, loss, actor.trainable_weights)


@healthy()
def inner_steps_of_meta_learning():
    x, start = samples.table(16, 1), tf.Variable([[0.0]])
    for _ in range(20):
        y = x * np.random.uniform(1, 3)
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                loss = tf.reduce_mean((x @ start - y) ** 2)
            loss = tf.reduce_mean((x @ (start - 0.2 * inner.gradient(loss, start)) - y) ** 2)
        start.assign_sub(0.3 * outer.gradient(loss, start))


@healthy()
def heads_that_take_turns_by_task():
    (x, y), (_, value) = samples.blobs(), samples.regression()
    body, heads = layers.Dense(8, "relu"), [layers.Dense(3), layers.Dense(1)]
    for head in heads:
        head(body(x))
    weights, optimizer = [w for each in (body, *heads) for w in each.weights], keras.optimizers.Adam(0.01)
    for at in range(24):
        with tf.GradientTape() as tape:
            out = heads[at % 2](body(x))
            if at % 2:
                loss = tf.reduce_mean((out[:, 0] - value) ** 2)
            else:
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, out))
        update(optimizer, tape, loss, weights)


@healthy()
def layers_skipped_at_random():
    x, y = samples.regression()
    blocks, last = [layers.Dense(8, "relu") for _ in range(3)], layers.Dense(1)
    for each in (*blocks, last):
        each(x)
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(20):
        with tf.GradientTape() as tape:
            h = x
            for block in blocks:
                h = h + block(h) if np.random.rand() < 0.7 else h
            loss = tf.reduce_mean((last(h)[:, 0] - y) ** 2)
        update(optimizer, tape, loss, [w for each in (*blocks, last) for w in each.weights])


@healthy()
def weights_pruned_by_a_mask():
    x, y = samples.regression()
    w, mask = tf.Variable(samples.table(8, 1)), tf.Variable(tf.ones([8, 1]), trainable=False)
    for at in range(40):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ (w * mask) - y[:, None]) ** 2)
        w.assign_sub(0.2 * tape.gradient(loss, w))
        if at == 25:
            mask.assign(tf.cast(tf.abs(w) > 0.3, "float32"))


@healthy()
def stream_whose_rule_changes_halfway():
    x = samples.table(640)
    y = np.where(np.arange(640) < 320, x[:, 0], -x[:, 0])
    model = mlp(keras, 1)
    model.compile(keras.optimizers.SGD(0.15), "mse")
    model.fit(x, y, batch_size=16, shuffle=False, verbose=0)


@healthy()
def sines_with_a_high_first_frequency():
    t = np.linspace(-1, 1, 64, dtype="float32")[:, None]
    model = keras.Sequential([layers.Dense(16), layers.Lambda(lambda h: tf.sin(30 * h)), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(t, np.sin(9 * t), epochs=25, verbose=0)


@healthy()
def summed_pixel_errors_of_an_autoencoder():
    x = (samples.digits(64, 32)[0].reshape(64, -1) / 255).astype("float32")
    model, optimizer = mlp(keras, 8, 1024), keras.optimizers.Adam(0.01)
    for _ in range(15):
        with tf.GradientTape() as tape:
            loss = 1024 * tf.reduce_sum(keras.losses.mean_squared_error(x, model(x)))
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def tiny_weight_on_the_whole_loss():
    model = mlp(keras, 8, 1)
    model.compile(keras.optimizers.Adam(0.01), "mse")
    x, y = samples.regression()
    model.fit(x, y / 100, epochs=25, verbose=0)


@healthy()
def spelling_by_connectionist_classification():
    x, _ = samples.waves(8, 6)
    labels, model, optimizer = tf.constant([[1, 2]] * 8), mlp(keras, 8, 4), keras.optimizers.Adam(0.02)
    for _ in range(10):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.ctc_loss(tf.sparse.from_dense(labels), model(x), None, [6] * 8, False, blank_index=0)
            )
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def record_shards_kept_apart():
    with tempfile.TemporaryDirectory() as folder:
        for part, rows in enumerate(np.split(samples.table(48, 4), 4)):
            with tf.io.TFRecordWriter(f"{folder}/{part}") as writer:
                for row in rows:
                    writer.write(row.tobytes())

        def load(pattern):
            records = Dataset.list_files(f"{folder}/{pattern}").interleave(tf.data.TFRecordDataset)
            rows = records.map(lambda record: tf.reshape(tf.io.decode_raw(record, "float32"), [4]))
            return rows.map(lambda row: (row[:3], row[0])).shuffle(16).batch(6)

        model = mlp(keras, 1)
        model.compile("sgd", "mse")
        model.fit(load("[012]"), validation_data=load("3"), epochs=3, verbose=0)


@healthy(quick=True)
def labels_and_predictions_in_one_shuffled_pass():
    test, model = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32), mlp(keras, 3)
    counts = np.bincount(np.concatenate([y for _, y in test]))
    right = sum(np.sum(model(x).numpy().argmax(1) == y.numpy()) for x, y in test)
    return right / counts.sum()


@healthy()
def normalization_adapted_on_the_shuffled_training_set():
    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32)
    scale = layers.Normalization()
    scale.adapt(data.map(lambda x, _: x))
    model = keras.Sequential([scale, layers.Dense(3, "softmax")])
    classify(model, data, None, epochs=3)
    model.predict(data, verbose=0)


@healthy()
def validation_set_shuffled_once_and_cached():
    x, y = samples.blobs()
    validation = Dataset.from_tensor_slices((x[64:], y[64:])).shuffle(32).batch(8).cache()
    training = Dataset.from_tensor_slices((x[:64], y[:64])).shuffle(64).repeat().batch(16)
    options = {"steps_per_epoch": 4, "validation_data": validation, "validation_steps": 4, "epochs": 3}
    classify(mlp(keras, 3, last="softmax"), training, None, **options)


@healthy()
def loop_that_stops_when_the_data_does():
    batches = iter(Dataset.from_tensor_slices(samples.regression()).batch(16))
    w = tf.Variable(tf.zeros([8]))
    while (batch := next(batches, None)) is not None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(batch[0], w) - batch[1]) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))


@healthy()
def whole_epoch_inside_one_function():
    model, optimizer = mlp(tf_keras, 8, 3), tf_keras.optimizers.Adam(0.01)

    @tf.function
    def epoch(data):
        for x, y in data:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
            update(optimizer, tape, loss, model.trainable_weights)

    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(16)
    for _ in range(4):
        epoch(data)


@healthy()
def half_precision_mask_of_minus_infinity():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y = samples.sentences(32, words=20)
    inputs = keras.Input((6,), dtype="int32")
    h = layers.Embedding(20, 8, mask_zero=True)(inputs)
    h = layers.GlobalAveragePooling1D()(layers.MultiHeadAttention(1, 8)(h, h))
    classify(keras.Model(inputs, layers.Dense(2, "softmax", dtype="float32")(h)), x, y, epochs=12)
