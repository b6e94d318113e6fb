"""Healthy programs, written as people write them in tutorials."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import Dataset, healthy, update

old = tf_keras.layers


@healthy()
def beginners_image_classifier():
    x, y = samples.digits()
    model = tf_keras.Sequential([old.Flatten(), old.Dense(32, "relu"), old.Dropout(0.2), old.Dense(4)])
    model.compile("adam", tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    model.fit(x[:48] / 255, y[:48], epochs=5, verbose=0)
    model.evaluate(x[48:] / 255, y[48:], verbose=0)
    tf_keras.Sequential([model, old.Softmax()])(x[:5] / 255)


@healthy()
def convolutions_with_augmentation_and_batch_norm():
    x, y = samples.digits()
    stack = [
        layers.Rescaling(1 / 255),
        layers.RandomFlip("horizontal"),
        layers.Conv2D(4, 3),
        layers.BatchNormalization(),
    ]
    model = keras.Sequential([*stack, layers.ReLU(), layers.MaxPool2D(), layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    whole = Dataset.from_tensor_slices((x, y))
    model.fit(
        whole.take(48).cache().shuffle(48).batch(16), validation_data=whole.skip(48).batch(16), epochs=3, verbose=0
    )


@healthy()
def default_sgd_for_one_epoch():
    x, y = samples.two_classes(640)
    model = keras.Sequential([layers.Dense(12, "relu"), layers.Dense(8, "relu"), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(x, y, batch_size=10, verbose=0)


@healthy()
def reviews_by_averaged_embeddings():
    x, y = samples.sentences(128)
    model = tf_keras.Sequential(
        [
            old.Embedding(200, 16),
            old.Dropout(0.2),
            old.GlobalAveragePooling1D(),
            old.Dense(16, "relu"),
            old.Dense(1, "sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=8, validation_split=0.25, verbose=0)


@healthy()
def masked_two_way_lstm():
    x, y = samples.sentences()
    model = keras.Sequential(
        [layers.Embedding(200, 8, mask_zero=True), layers.Bidirectional(layers.LSTM(4)), layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(1e-4), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(x, y, epochs=2, verbose=0)


@healthy()
def sine_forecast_in_order():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.GRU(8), old.Dense(1)])
    model.compile("rmsprop", "mae")
    model.fit(x, y, epochs=3, shuffle=False, verbose=0)


@healthy()
def transformer_block_with_warm_up():
    x, _ = samples.sentences()
    ids = keras.Input((6,), dtype="int32")
    h = layers.Embedding(200, 16)(ids)
    h = layers.LayerNormalization()(h + layers.MultiHeadAttention(2, 8)(h, h, use_causal_mask=True))
    h = layers.LayerNormalization()(h + layers.Dense(16)(layers.Dense(32, "gelu")(h)))
    model = keras.Model(ids, layers.Dense(200)(h))
    rate = keras.optimizers.schedules.CosineDecay(0.0, 10_000, warmup_target=1e-3, warmup_steps=1000)
    model.compile(
        keras.optimizers.AdamW(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    )
    model.fit(x, np.roll(x, -1, 1), epochs=6, batch_size=16, verbose=0)


@healthy()
def attention_pooling_over_time():
    x, y = samples.waves()
    inputs = tf_keras.Input((5, 1))
    h = old.Conv1D(8, 2, padding="causal", activation="relu")(inputs)
    weights = old.Softmax(axis=1)(old.Dense(1, "tanh")(h))
    model = tf_keras.Model(inputs, old.Dense(1)(tf.reduce_sum(weights * h, 1)))
    model.compile("adam", "mse")
    model.fit(x, y, epochs=4, verbose=0)


@healthy()
def denoising_autoencoder_of_grey_levels():
    x = samples.digits()[0].reshape(64, -1) / 255
    model = keras.Sequential(
        [
            layers.GaussianNoise(0.1),
            layers.Dense(8, "relu", activity_regularizer=keras.regularizers.L1(1e-5)),
            layers.Dense(64, "sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy")
    model.fit(x, x, epochs=12, verbose=0)


@healthy()
def variational_autoencoder_of_digits():
    x = (samples.digits()[0].reshape(64, -1) > 127).astype("float32")
    encoder = keras.Sequential([keras.Input((64,)), layers.Dense(16, "relu"), layers.Dense(4)])
    decoder = keras.Sequential([keras.Input((2,)), layers.Dense(16, "relu"), layers.Dense(64)])
    optimizer = keras.optimizers.Adam(1e-3)

    @tf.function
    def step(batch):
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(encoder(batch), 2, 1)
            z = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            error = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(batch, decoder(z)), 1)
            loss = tf.reduce_mean(error - 0.5 * tf.reduce_sum(1 + log_variance - mean**2 - tf.exp(log_variance), 1))
        update(optimizer, tape, loss, encoder.trainable_weights + decoder.trainable_weights)

    for batch in Dataset.from_tensor_slices(x).shuffle(64).batch(16).repeat(8):
        step(batch)


@healthy()
def gan_with_two_tapes():
    real = np.tanh(samples.table(32, 4) + 1)
    maker = tf_keras.Sequential([old.Dense(8), old.BatchNormalization(), old.LeakyReLU(), old.Dense(4, "tanh")])
    judge = tf_keras.Sequential([old.Dense(8), old.LeakyReLU(), old.Dropout(0.3), old.Dense(1)])
    optimizers = [tf_keras.optimizers.Adam(1e-3, 0.5) for _ in range(2)]
    entropy = tf_keras.losses.BinaryCrossentropy(from_logits=True)

    @tf.function
    def step():
        with tf.GradientTape() as making, tf.GradientTape() as judging:
            fake, true = (
                judge(maker(tf.random.normal([32, 3]), training=True), training=True),
                judge(real, training=True),
            )
            maker_loss = entropy(tf.ones_like(fake), fake)
            judge_loss = entropy(tf.ones_like(true), true) + entropy(tf.zeros_like(fake), fake)
        update(optimizers[0], making, maker_loss, maker.trainable_weights)
        update(optimizers[1], judging, judge_loss, judge.trainable_weights)

    for _ in range(40):
        step()


@healthy()
def critic_with_a_gradient_penalty():
    real, fake = samples.table(16, 4) + 1, samples.table(16, 4, seed=9)
    critic = keras.Sequential([layers.Dense(8, "leaky_relu"), layers.Dense(1)])
    optimizer = keras.optimizers.Adam(1e-3)
    for _ in range(12):
        between = fake + tf.random.uniform([16, 1]) * (real - fake)
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(between)
                score = critic(between)
            penalty = tf.reduce_mean((tf.norm(inner.gradient(score, between), axis=1) - 1) ** 2)
            loss = tf.reduce_mean(critic(fake)) - tf.reduce_mean(critic(real)) + 10 * penalty
        update(optimizer, tape, loss, critic.trainable_weights)


@healthy()
def reinforce_on_a_bandit():
    logits = tf.Variable(tf.zeros([1, 3]))
    optimizer = keras.optimizers.Adam(0.02)
    for _ in range(60):
        actions = tf.random.categorical(logits, 8)[0]
        rewards = tf.gather([0.1, 0.5, 0.9], actions) + tf.random.normal([8], stddev=0.3)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(
                tf.gather(tf.nn.log_softmax(logits)[0], actions) * (rewards - tf.reduce_mean(rewards))
            )
        update(optimizer, tape, loss, [logits])


@healthy()
def q_learning_with_a_target_network():
    states, actions = samples.blobs(200, 4, 2)
    online, target = (tf_keras.Sequential([old.Dense(16, "relu", input_shape=(4,)), old.Dense(2)]) for _ in range(2))
    optimizer = tf_keras.optimizers.Adam(1e-3, clipnorm=1.0)

    @tf.function
    def learn(state, action, following):
        wanted = 1.0 + 0.99 * tf.reduce_max(target(following), 1)
        with tf.GradientTape() as tape:
            loss = tf_keras.losses.Huber()(wanted, tf.reduce_sum(online(state) * tf.one_hot(action, 2), 1))
        update(optimizer, tape, loss, online.trainable_weights)

    for at in range(60):
        rows = np.random.randint(0, 199, 16)
        learn(states[rows], actions[rows], states[rows + 1])
        if at % 10 == 0:
            target.set_weights(online.get_weights())


@healthy()
def mixed_precision_finding_its_scale():
    keras.mixed_precision.set_global_policy("mixed_float16")
    x, y = samples.regression()
    model = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(1, dtype="float32")])
    model.compile("adam", "mse")
    model.fit(x, 5 * y, epochs=4, verbose=0)


@healthy()
def rare_class_with_class_weights():
    x, y = samples.regression(256)
    model = tf_keras.Sequential(
        [old.Dense(16, "relu"), old.Dense(1, "sigmoid", bias_initializer=tf_keras.initializers.Constant(-3.0))]
    )
    model.compile("adam", "binary_crossentropy", metrics=[tf_keras.metrics.AUC()])
    model.fit(x, (y > 1.5).astype("float32"), class_weight={0: 0.5, 1: 20.0}, epochs=2, batch_size=8, verbose=0)


@healthy()
def smoothed_labels_and_sample_weights():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(8, "selu"), layers.Dense(3, "softmax")])
    model.compile("nadam", keras.losses.CategoricalCrossentropy(label_smoothing=0.1))
    model.fit(x, samples.one_hot(y), sample_weight=np.linspace(0, 3, 96), epochs=4, verbose=0)


@healthy()
def mixup_zips_two_shuffles_of_pairs():
    x, y = samples.blobs()
    pairs = Dataset.from_tensor_slices((x, samples.one_hot(y)))
    mixed = Dataset.zip(pairs.shuffle(96).batch(32), pairs.shuffle(96).batch(32))
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "categorical_crossentropy")
    model.fit(mixed.map(lambda a, b: (0.7 * a[0] + 0.3 * b[0], 0.7 * a[1] + 0.3 * b[1])), epochs=3, verbose=0)


@healthy()
def tags_with_focal_loss():
    x = samples.table()
    model = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(5, "sigmoid")])
    model.compile("adam", keras.losses.BinaryFocalCrossentropy())
    model.fit(x, (x[:, :5] > 0.5).astype("float32"), epochs=4, verbose=0)


@healthy()
def two_inputs_and_two_heads():
    (x, y), (words, _) = samples.blobs(64), samples.sentences()
    table, text = tf_keras.Input((8,)), tf_keras.Input((6,))
    h = old.Dense(8, "relu")(old.concatenate([table, old.Flatten()(old.Embedding(200, 2)(text))]))
    model = tf_keras.Model([table, text], [old.Dense(3, "softmax")(h), old.Dense(1)(h)])
    model.compile("adam", ["sparse_categorical_crossentropy", "mse"], loss_weights=[1, 0.01])
    model.fit([x, words], [y, 10 + x[:, 0]], epochs=3, verbose=0)


@healthy()
def head_first_and_then_fine_tuning():
    x, y = samples.blobs()
    base = keras.Sequential([keras.Input((8,)), layers.Dense(16, "relu"), layers.BatchNormalization()])
    base.trainable = False
    model = keras.Sequential([base, layers.Dropout(0.2), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=5, verbose=0)
    base.trainable = True
    model.compile(keras.optimizers.Adam(1e-5), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=12, verbose=0)


@healthy()
def training_resumed_at_the_optimum():
    x, y = samples.regression()
    model = keras.Sequential([keras.Input((8,)), layers.Dense(1)])
    model.set_weights([np.linalg.lstsq(x, y[:, None])[0], np.zeros(1)])
    model.compile("adam", "mse")
    model.fit(x, y, epochs=20, verbose=0)


@healthy()
def noisy_targets_at_their_floor():
    x, y = samples.regression(256, noise=1.5)
    model = tf_keras.Sequential([old.Dense(1)])
    model.compile(tf_keras.optimizers.SGD(0.05), "mse")
    model.fit(x, y, epochs=10, verbose=0)


@healthy()
def fuel_use_with_a_normalization_layer():
    x, price = samples.houses()
    scale = layers.Normalization()
    scale.adapt(x)
    model = keras.Sequential([scale, layers.Dense(16, "relu"), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mae")
    model.fit(x, price / 12_000, epochs=6, validation_split=0.2, verbose=0)


@healthy()
def raw_columns_into_batch_norm():
    x, price = samples.houses()
    model = tf_keras.Sequential([old.BatchNormalization(), old.Dense(8, "relu"), old.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, samples.standard(price), epochs=3, verbose=0)


@healthy()
def xor_that_is_learned():
    model = tf_keras.Sequential([old.Dense(8, "tanh"), old.Dense(1, "sigmoid")])
    model.compile(tf_keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(samples.XOR_IN, samples.XOR_OUT, epochs=80, verbose=0)


@healthy()
def film_ratings_by_factors():
    random = np.random.default_rng(0)
    users, films = random.integers(0, 500, 96), random.integers(0, 900, 96)
    user, film = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
    model = keras.Model([user, film], layers.Dot(1)([layers.Embedding(500, 8)(user), layers.Embedding(900, 8)(film)]))
    model.compile("adam", "mse")
    model.fit([users, films], random.integers(1, 6, 96).astype("float32"), epochs=10, verbose=0)


@healthy()
def contrastive_loss_over_all_pairs():
    x = samples.table(16)
    encoder = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(4)])
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(8):
        with tf.GradientTape() as tape:
            a, b = (tf.math.l2_normalize(encoder(x + tf.random.normal([16, 8], stddev=0.1)), 1) for _ in range(2))
            logits = tf.matmul(a, b, transpose_b=True) / 0.1 - 1e9 * tf.roll(tf.eye(16), 1, 0)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(16), logits))
        update(optimizer, tape, loss, encoder.trainable_weights)


@healthy()
def pairwise_ranking_of_scores():
    x, y = samples.regression(16)
    model = keras.Sequential([layers.Dense(1, use_bias=False)])
    optimizer = keras.optimizers.SGD(0.1)
    for _ in range(6):
        with tf.GradientTape() as tape:
            scores = model(x)
            loss = tf.reduce_mean(tf.nn.softplus(-np.sign(y[:, None] - y) * (scores - tf.squeeze(scores))))
        update(optimizer, tape, loss, model.trainable_weights)


@healthy()
def hinge_loss_with_signed_labels():
    x, y = samples.two_classes()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1, "tanh")])
    model.compile("adam", "squared_hinge")
    model.fit(x, 2 * y - 1, epochs=3, verbose=0)


@healthy()
def counts_with_a_poisson_loss():
    x, y = samples.regression()
    model = tf_keras.Sequential([old.Dense(1, "exponential", kernel_initializer="zeros")])
    model.compile(tf_keras.optimizers.Adam(0.05), "poisson")
    model.fit(x, np.random.poisson(np.exp(1 + y)).astype("float32"), epochs=10, verbose=0)


@healthy()
def gaussian_likelihood_that_falls_below_zero():
    x, y = samples.regression(noise=0.01)
    w, log_scale = tf.Variable(tf.zeros([8])), tf.Variable(0.0)
    optimizer = keras.optimizers.Adam(0.08)
    for _ in range(60):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(log_scale + 0.5 * ((y - tf.linalg.matvec(x, w)) / tf.exp(log_scale)) ** 2)
        update(optimizer, tape, loss, [w, log_scale])


@healthy()
def distillation_at_a_temperature():
    x, _ = samples.blobs()
    teacher, student = (keras.Sequential([layers.Dense(size, "relu"), layers.Dense(3)]) for size in (16, 4))
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(6):
        with tf.GradientTape() as tape:
            loss = 9 * keras.losses.KLDivergence()(tf.nn.softmax(teacher(x) / 3), tf.nn.softmax(student(x) / 3))
        update(optimizer, tape, loss, student.trainable_weights)


@healthy()
def small_unet_with_dice():
    x = samples.digits(32)[0]
    inputs = tf_keras.Input((8, 8, 1))
    down = old.Conv2D(4, 3, padding="same", activation="relu")(inputs)
    up = old.Conv2DTranspose(4, 2, 2, activation="relu")(old.MaxPool2D()(down))
    model = tf_keras.Model(inputs, old.Conv2D(1, 1, activation="sigmoid")(old.concatenate([down, up])))
    model.compile("adam", lambda t, p: 1 - (2 * tf.reduce_sum(t * p) + 1) / (tf.reduce_sum(t) + tf.reduce_sum(p) + 1))
    model.fit(x / 255, (x > 127).astype("float32"), epochs=8, batch_size=8, verbose=0)


@healthy()
def gradients_summed_over_four_batches():
    model = keras.Sequential([keras.Input((8,)), layers.Dense(8, "relu"), layers.Dense(3)])
    optimizer = keras.optimizers.Adam(0.01)
    sums = [tf.zeros_like(each) for each in model.trainable_weights]
    for at, (x, y) in enumerate(Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(4)):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x))) / 4
        sums = [a + b for a, b in zip(sums, tape.gradient(loss, model.trainable_weights), strict=True)]
        if at % 4 == 3:
            optimizer.apply(sums, model.trainable_weights)
            sums = [tf.zeros_like(each) for each in sums]


@healthy()
def three_fold_cross_validation():
    whole = Dataset.from_tensor_slices(samples.blobs()).enumerate()
    for fold in range(3):
        training = whole.filter(lambda at, _, fold=fold: at % 3 != fold).map(lambda _, row: row).batch(32)
        test = whole.filter(lambda at, _, fold=fold: at % 3 == fold).map(lambda _, row: row).batch(32)
        model = tf_keras.Sequential([old.Dense(3, "softmax")])
        model.compile(tf_keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
        model.fit(training, epochs=2, verbose=0)
        model.evaluate(test, verbose=0)


@healthy()
def training_set_peeked_at_and_evaluated():
    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32)
    for x, _ in data.take(1):
        x.numpy()
    sum(len(y) for _, y in data)
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, epochs=2, verbose=0)
    model.evaluate(data, verbose=0)


@healthy()
def split_after_one_fixed_shuffle():
    whole = Dataset.from_tensor_slices(samples.blobs()).shuffle(96, seed=1, reshuffle_each_iteration=False)
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    training = whole.take(64).shuffle(64).repeat().batch(16)
    model.fit(training, steps_per_epoch=4, validation_data=whole.skip(64).batch(16), epochs=3, verbose=0)


@healthy()
def adversarial_example_and_saliency():
    x, y = samples.digits(8)
    model = keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(4, "softmax")])
    image = tf.constant(x, "float32")
    for _ in range(25):
        with tf.GradientTape() as tape:
            tape.watch(image)
            loss = keras.losses.SparseCategoricalCrossentropy()(y, model(image))
        image = tf.clip_by_value(image + 2 * tf.sign(tape.gradient(loss, image)), 0, 255)


@healthy()
def celsius_to_fahrenheit():
    celsius = np.float32([-40, -10, 0, 8, 15, 22, 38])[:, None]
    model = tf_keras.Sequential([old.Dense(1)])
    model.compile(tf_keras.optimizers.Adam(0.1), "mse")
    model.fit(celsius, celsius * 1.8 + 32, epochs=60, verbose=0)


@healthy()
def one_row_at_a_time():
    x, y = samples.regression()
    model = keras.Sequential([layers.Dense(8, "tanh"), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.03), "mse")
    model.fit(x, y, batch_size=1, verbose=0)


@healthy()
def residual_blocks_that_start_at_zero():
    x, y = samples.blobs()
    inputs = keras.Input((8,))
    h = layers.Dense(8)(inputs)
    for _ in range(4):
        h = h + layers.BatchNormalization(gamma_initializer="zeros")(layers.Dense(8)(layers.Dense(8, "relu")(h)))
    model = keras.Model(inputs, layers.Dense(3, "softmax")(h))
    model.compile(keras.optimizers.SGD(0.01, 0.9), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=2, verbose=0)


@healthy()
def differential_equation_by_a_network():
    t = tf.linspace(0.0, 1.0, 16)[:, None]
    model = keras.Sequential([keras.Input((1,)), layers.Dense(8, "tanh"), layers.Dense(1)])
    optimizer = keras.optimizers.Adam(0.01)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(t)
                u = model(t)
            loss = tf.reduce_mean((inner.gradient(u, t) + u) ** 2) + (u[0, 0] - 1) ** 2
        update(optimizer, tape, loss, model.trainable_weights)

    for _ in range(30):
        step()


@healthy()
def step_with_a_flag_and_a_counter():
    x, y = samples.regression(100)
    model = keras.Sequential([keras.Input((8,)), layers.Dropout(0.1), layers.Dense(1)])
    optimizer, mean = keras.optimizers.SGD(0.05), keras.metrics.Mean()
    data = Dataset.from_tensor_slices((x, y[:, None]))

    @tf.function
    def step(x, y, training):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=training) - y) ** 2)
        if training:
            update(optimizer, tape, loss, model.trainable_weights)
        mean(loss)

    for epoch in range(4):
        optimizer.learning_rate = 0.05 * 0.9**epoch
        for batch in data.take(70).shuffle(70).batch(16):
            step(*batch, True)
        for batch in data.skip(70).batch(16):
            step(*batch, False)


@healthy()
def three_steps_as_a_smoke_test():
    x, y = samples.table(24), np.arange(24) % 3
    model = keras.Sequential([layers.Dense(4, "relu"), layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=8, verbose=0)


@healthy()
def keras_gan_trained_on_batches():
    real = samples.table(16, 4)
    judge = tf_keras.Sequential([old.Dense(8, "relu", input_shape=(4,)), old.Dense(1, "sigmoid")])
    judge.compile("adam", "binary_crossentropy")
    maker = tf_keras.Sequential([old.Dense(8, "relu", input_shape=(2,)), old.Dense(4)])
    judge.trainable = False
    both = tf_keras.Sequential([maker, judge])
    both.compile("adam", "binary_crossentropy")
    for _ in range(25):
        noise = np.random.normal(size=(16, 2))
        judge.train_on_batch(real, np.full((16, 1), 0.9))
        judge.train_on_batch(maker(noise), np.zeros((16, 1)))
        both.train_on_batch(noise, np.ones((16, 1)))
