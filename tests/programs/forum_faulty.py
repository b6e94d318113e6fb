"""Faulty programs, written as people write them in forums."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
import tf_keras
from keras import layers
from support_programs import Dataset, faulty

old = tf_keras.layers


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


@faulty("target_range")
def sigmoid_output_for_grades():
    x, y = samples.regression()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1, "sigmoid")])
    model.compile("rmsprop", "mean_absolute_error")
    model.fit(x, 5 + y, epochs=3, batch_size=16, verbose=0)


@faulty("target_range")
def labels_one_and_two_for_binary():
    x, y = samples.two_classes()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    model.fit(Dataset.from_tensor_slices((x, y + 1)).batch(16), epochs=2, verbose=0)


@faulty("target_range")
def relu_output_for_a_sine():
    x, y = samples.waves()
    model = keras.Sequential([layers.SimpleRNN(8), layers.Dense(1, activation="relu")])
    model.compile("adam", keras.losses.Huber())
    model.fit(x, y, epochs=3, verbose=0)


@faulty("target_range")
def tags_through_a_softmax():
    x = samples.table()
    model = tf_keras.Sequential([old.Dense(16, "relu"), old.Dense(5, "softmax")])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, (x[:, :5] > 0).astype("float32"), epochs=3, verbose=0)


@faulty("target_range")
def autoencoder_of_standard_scores_ending_in_sigmoid():
    x = samples.table()
    model = keras.Sequential([layers.Dense(4, "relu"), layers.Dense(8, "sigmoid")])
    optimizer = keras.optimizers.Adam()

    @tf.function
    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((batch - model(batch)) ** 2)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True)
        )

    for batch in Dataset.from_tensor_slices(x).batch(32).repeat(2):
        step(batch)


@faulty("target_range")
def second_head_is_tanh_for_ages():
    x, y = samples.two_classes()
    inputs = keras.Input((8,))
    shared = layers.Dense(8, "relu")(inputs)
    model = keras.Model(
        inputs, [layers.Dense(1, "sigmoid", name="sex")(shared), layers.Dense(1, "tanh", name="age")(shared)]
    )
    model.compile("adam", ["binary_crossentropy", "mse"])
    model.fit(x, [y, 4 + x[:, 0]], epochs=2, verbose=0)


@faulty("constant_output")
def categorical_loss_on_one_sigmoid():
    x, y = samples.two_classes()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1, "sigmoid")])
    model.compile("adam", "categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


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


@faulty("loss_broadcast")
def critic_values_against_returns():
    x, returns = samples.regression(32)
    critic = tf_keras.Sequential([old.Dense(8, "tanh"), old.Dense(1)])
    optimizer = tf_keras.optimizers.Adam(0.01)
    for _ in range(5):
        with tf.GradientTape() as tape:
            advantage = returns - critic(x)  # here
            loss = 0.5 * tf.reduce_mean(advantage**2)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, critic.trainable_weights), critic.trainable_weights, strict=True)
        )


@faulty("loss_broadcast")
def log_probabilities_times_a_column_of_rewards():
    x, actions = samples.blobs(24)
    rewards = samples.table(24, 1)
    policy = keras.Sequential([layers.Dense(8, "tanh"), layers.Dense(3)])
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(4):
        with tf.GradientTape() as tape:
            chosen = tf.gather(tf.nn.log_softmax(policy(x)), actions, batch_dims=1)
            loss = -tf.reduce_mean(chosen * rewards)  # here
        optimizer.apply(tape.gradient(loss, policy.trainable_weights), policy.trainable_weights)


@faulty("loss_broadcast")
def sequence_output_against_one_target():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.GRU(4, return_sequences=True), old.Dense(1)])
    model.compile("adam", lambda truth, guess: tf.reduce_mean(tf.abs(tf.reshape(truth, [-1]) - guess[:, -1])))
    model.fit(x, y, epochs=2, verbose=0)


@faulty("no_gradient")
def rounded_dice_beside_weight_decay():
    x, y = samples.two_classes()

    def dice(truth, guess):
        guess = tf.cast(guess[:, 0] > 0.5, "float32")
        return 1 - 2 * tf.reduce_sum(truth * guess) / (tf.reduce_sum(truth) + tf.reduce_sum(guess) + 1)

    model = keras.Sequential([layers.Dense(8, "relu", kernel_regularizer="l2"), layers.Dense(1, "sigmoid")])
    model.compile("adam", dice)
    model.fit(x, y, epochs=2, verbose=0)


@faulty("no_gradient")
def encoder_output_goes_through_numpy():
    x = samples.table()
    encoder, decoder = keras.Sequential([layers.Dense(3)]), keras.Sequential([layers.Dense(8)])
    optimizer = keras.optimizers.Adam(0.01)
    for _ in range(4):
        with tf.GradientTape() as tape:
            code = np.tanh(encoder(x).numpy())
            loss = tf.reduce_mean(tf.square(decoder(code) - x))
        weights = encoder.trainable_weights + decoder.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


@faulty("no_gradient")
def forward_pass_before_the_tape():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(3)])
    logits = model(x)
    with tf.GradientTape() as tape:
        loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)(y, logits)
    tf_keras.optimizers.Adam().apply_gradients(
        zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True)
    )


@faulty("updates_skipped")
def fixed_loss_scale_far_too_large():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(8, "relu", dtype="mixed_float16"), old.Dense(3, "softmax", dtype="float32")])
    optimizer = tf_keras.mixed_precision.LossScaleOptimizer(tf_keras.optimizers.Adam(), initial_scale=2.0**50)
    model.compile(optimizer, "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("overflow")
def cosine_of_half_precision_features():
    x = tf.constant(samples.table(16, 256) * 20, "float16")
    w = tf.Variable(tf.ones([256], "float16"))
    for _ in range(3):
        with tf.GradientTape() as tape:
            features = x * w
            unit = features * tf.math.rsqrt(tf.reduce_sum(features * features, 1, keepdims=True))
            loss = tf.reduce_mean(1 - unit[:, 0])
        w.assign_sub(0.01 * tape.gradient(loss, w))


@faulty("retracing")
def epoch_number_passed_to_the_step():
    x, y = samples.regression()
    model = keras.Sequential([keras.Input((8,)), layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.05)

    @tf.function
    def train_step(x, y, epoch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x)[:, 0] - y) ** 2) * min(1.0, (epoch + 1) / 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    for epoch in range(8):
        train_step(x, y, epoch)


@faulty("retracing")
def sentences_of_every_length():
    table = tf.Variable(samples.table(20, 4))

    @tf.function
    def embed(ids):
        return tf.reduce_mean(tf.gather(table, ids), 0)

    for length in range(2, 14):
        embed(tf.range(length))


@faulty("frozen_value")
def annealed_weight_on_the_trainer():
    x, y = samples.regression()

    class Trainer:
        def __init__(self):
            self.beta = 0.0
            self.w = tf.Variable(tf.zeros([8]))

        @tf.function
        def step(self):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.linalg.matvec(x, self.w) - y) ** 2) + self.beta * tf.nn.l2_loss(self.w)
            self.w.assign_sub(0.1 * tape.gradient(loss, self.w))

    trainer = Trainer()
    for epoch in range(5):
        trainer.beta = epoch / 50
        trainer.step()


@faulty("frozen_value")
def callback_changes_a_weight_of_the_loss():
    x, y = samples.regression()
    settings = {"alpha": 1.0}

    def loss(truth, guess):
        error = truth - guess[:, 0]
        return settings["alpha"] * tf.square(error) + (1 - settings["alpha"]) * tf.abs(error)

    model = keras.Sequential([layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05), loss)
    change = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: settings.update(alpha=settings["alpha"] / 2))
    model.fit(x, y, epochs=3, callbacks=[change], verbose=0)


@faulty("diverging")
def line_fit_with_a_rate_of_one_and_a_half():
    x, y = samples.regression()
    model = tf_keras.Sequential([old.Dense(1)])
    model.compile(tf_keras.optimizers.SGD(1.5), "mse")
    model.fit(x, y, epochs=4, verbose=0)


@faulty("diverging")
def gradient_added_instead_of_subtracted():
    x, y = samples.regression()
    w = tf.Variable(tf.zeros([8]))
    for _ in range(30):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
        w.assign_add(0.1 * tape.gradient(loss, w))


@faulty("loss_spike")
def missing_value_coded_as_minus_999():
    x, y = samples.regression(320)
    y[250] = -999
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(Dataset.from_tensor_slices((x, y)).batch(16), verbose=0)


@faulty("not_learning")
def rate_of_a_hundred_millionth():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(16, "relu"), old.Dropout(0.2), old.Dense(3, "softmax")])
    model.compile(tf_keras.optimizers.SGD(1e-8), "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=10, verbose=0)


@faulty("not_learning")
def xor_without_a_hidden_activation():
    model = keras.Sequential([layers.Dense(4), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy")
    model.fit(samples.XOR_IN, samples.XOR_OUT, epochs=150, verbose=0)


@faulty("not_learning")
def gradients_computed_and_never_applied():
    x, y = samples.two_classes()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1, "sigmoid")])
    for _ in range(10):
        for features, labels in Dataset.from_tensor_slices((x, y[:, None])).batch(32):
            with tf.GradientTape() as tape:
                loss = keras.losses.BinaryCrossentropy()(labels, model(features))
            tape.gradient(loss, model.trainable_weights)


@faulty("input_scale")
def square_feet_beside_rooms():
    x, price = samples.houses()
    model = tf_keras.Sequential([old.Dense(8, "relu"), old.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, samples.standard(price), epochs=3, verbose=0)


@faulty("input_scale")
def prices_in_dollars():
    x, price = samples.houses()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1)])
    model.compile("adam", "mae")
    model.fit(samples.standard(x), price, epochs=3, verbose=0)


@faulty("input_scale")
def pixels_divided_by_255_twice():
    x, y = samples.digits()
    model = keras.Sequential(
        [
            layers.Rescaling(1 / 255),
            layers.Conv2D(4, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(4, "softmax"),
        ]
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=4, verbose=0)


@faulty("input_scale")
def share_prices_into_an_lstm():
    x, y = samples.waves()
    model = tf_keras.Sequential([old.LSTM(4), old.Dense(1)])
    model.compile("adam", "mse")
    model.fit(1500 + 200 * x, y, epochs=2, verbose=0)


@faulty("vanishing")
def deep_sigmoid_classifier():
    x, y = samples.two_classes()
    model = tf_keras.Sequential([*(old.Dense(8, "sigmoid") for _ in range(10)), old.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(x, y, epochs=2, verbose=0)


@faulty("exploding")
def unit_normal_weights_in_a_deep_stack():
    x, y = samples.blobs()
    wide = [layers.Dense(64, "relu", kernel_initializer=keras.initializers.RandomNormal(stddev=1.0)) for _ in range(7)]
    model = keras.Sequential([*wide, layers.Dense(3)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x, y, epochs=2, verbose=0)


@faulty("saturated")
def tanh_behind_huge_weights():
    x, y = samples.two_classes()
    first = layers.Dense(16, "tanh", kernel_initializer=keras.initializers.RandomUniform(-50, 50))
    model = keras.Sequential([first, layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("dead_units")
def relu_network_of_zeros():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(16, "relu", kernel_initializer="zeros"), old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=3, verbose=0)


@faulty("dead_units")
def adam_at_a_rate_of_one_kills_the_relus():
    x, y = samples.digits()
    model = keras.Sequential(
        [layers.Flatten(), layers.Dense(16, "relu"), layers.Dense(16, "relu"), layers.Dense(4, "softmax")]
    )
    model.compile(keras.optimizers.Adam(1.0), "sparse_categorical_crossentropy")
    model.fit(x / 255, y, epochs=8, batch_size=16, verbose=0)


@faulty("split_leak")
def validation_taken_from_a_reshuffled_whole():
    whole = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(16)
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(whole.skip(2), validation_data=whole.take(2), epochs=2, verbose=0)


@faulty("split_leak", quick=True)
def take_for_both_parts_in_a_loop():
    whole = Dataset.from_tensor_slices(samples.regression())
    w = tf.Variable(tf.zeros([8]))
    for _ in range(2):
        for x, y in whole.take(80).batch(16):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)
            w.assign_sub(0.1 * tape.gradient(loss, w))
        for x, y in whole.take(16).batch(16):
            tf.reduce_mean((tf.linalg.matvec(x, w) - y) ** 2)


@faulty("zip_out_of_step")
def images_shuffled_and_labels_not():
    x, y = samples.digits()
    images = Dataset.from_tensor_slices(x).shuffle(64).map(lambda image: tf.cast(image, "float32") / 255)
    model = keras.Sequential([layers.Flatten(), layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.zip(images, Dataset.from_tensor_slices(y)).batch(16), epochs=2, verbose=0)


@faulty("order_changes")
def confusion_matrix_from_a_shuffled_test_set():
    test = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(32)
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    guesses = model.predict(test, verbose=0).argmax(1)
    tf.math.confusion_matrix(np.concatenate([labels for _, labels in test]), guesses)


@faulty("frozen_shuffle", quick=True)
def cached_batches_of_a_shuffle():
    data = Dataset.from_tensor_slices(samples.blobs()).shuffle(96).batch(16).cache().prefetch(tf.data.AUTOTUNE)
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, epochs=3, verbose=0)


@faulty("endless_cache")
def repeat_then_augment_then_cache():
    data = Dataset.from_tensor_slices(samples.blobs()).repeat().map(lambda x, y: (x * 0.5, y)).cache().batch(16)
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, steps_per_epoch=6, epochs=2, verbose=0)


@faulty("ran_out_of_data")
def steps_per_epoch_counts_rows():
    x, y = samples.blobs()
    model = tf_keras.Sequential([old.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(Dataset.from_tensor_slices((x, y)).batch(32), steps_per_epoch=len(x), epochs=2, verbose=0)


@faulty("ran_out_of_data")
def python_generator_used_up_by_the_first_epoch():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(((x[at : at + 16], y[at : at + 16]) for at in range(0, 96, 16)), steps_per_epoch=6, epochs=3, verbose=0)


@faulty("decoder_warning")
def photo_with_stray_bytes():
    import tempfile

    good = tf.io.encode_jpeg(samples.digits(1, 16)[0][0]).numpy()
    with tempfile.TemporaryDirectory() as folder:
        for at in range(4):
            tf.io.write_file(f"{folder}/{at}.jpg", good[:-2] + b"\x01" * 40 * (at == 2) + good[-2:])
        for _ in Dataset.list_files(f"{folder}/*.jpg").map(lambda path: tf.io.decode_jpeg(tf.io.read_file(path))):
            pass
