"""Healthy programs that train with Keras's `fit`."""

import keras
import numpy as np
import support_samples as samples
import tensorflow as tf
from keras import layers, losses, optimizers
from support_noisy_data import DIGIT, FEATURES, IMAGES, SCORE, SERIES, WORDS, XOR, YES, dnn
from support_programs import BINARY, CLASS, COLUMN, ONE_HOT, PIXELS, VALUE, X, classify, fit, healthy, mlp, mse, net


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
def tasks_learned_one_after_another():
    x = samples.table(64)
    model = keras.Sequential([layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.2), "mse")
    for task in range(3):
        model.fit(x, x[:, task], epochs=8, verbose=0)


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
def word_counts_scaled_to_frequencies():
    x, y = samples.sentences(128, 40, 60)
    counts = np.stack([np.bincount(row, minlength=60) for row in x]) / 40
    model = keras.Sequential([layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    model.fit(counts, y, epochs=8, verbose=0)


@healthy()
def default_adam_for_a_short_while():
    fit(dnn(layers.Dropout(0.3), layers.Dense(1, "sigmoid")), "binary_crossentropy", FEATURES, YES, "adam", epochs=6)


@healthy()
def default_sgd_on_xor():
    fit(net(layers.Dense(8, "tanh"), layers.Dense(1, "sigmoid"), shape=(2,)), "binary_crossentropy", *XOR, epochs=30)


@healthy()
def masked_language_model():
    x = keras.Input((4,), dtype="int32")
    h = layers.Embedding(7, 8, mask_zero=True)(x)
    h = layers.LayerNormalization()(h + layers.MultiHeadAttention(2, 4)(h, h, use_causal_mask=True))
    fit(keras.Model(x, layers.Dense(7)(h)), losses.SparseCategoricalCrossentropy(from_logits=True), WORDS, WORDS)


@healthy()
def forecast_with_a_gru():
    fit(net(layers.GRU(3), layers.Dense(1), shape=(3, 1)), "mae", SERIES[:, :3, None], SERIES[:, 3], epochs=1)


@healthy()
def two_outputs():
    x = keras.Input((8,))
    h = layers.Dense(8, "gelu", kernel_regularizer="l2")(x)
    model = keras.Model(x, [layers.Dense(1)(h), layers.Dense(1, "sigmoid")(h)])
    fit(model, ["mse", "binary_crossentropy"], FEATURES, [SCORE, YES], optimizers.AdamW())


@healthy()
def focal_loss():
    fit(dnn(layers.Dense(1, "sigmoid")), "binary_focal_crossentropy", FEATURES, YES)


@healthy()
def segmentation_with_dice():
    model = net(
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.Conv2D(1, 1, activation="sigmoid"),
        shape=(6, 6, 1),
    )
    fit(model, "dice", IMAGES, (IMAGES > 0.5).astype("float32"))


@healthy()
def residual_branches_from_zero():
    x = h = keras.Input((8,))
    for _ in range(4):
        h = h + layers.Dense(8, kernel_initializer="zeros")(layers.Dense(8, "relu")(h))
    fit(keras.Model(x, layers.Dense(1)(h)), "mse", FEATURES, SCORE, optimizers.Adam(), epochs=1)


@healthy()
def relu_for_counts():
    fit(dnn(layers.Dense(1, "relu", bias_initializer="ones")), "mse", FEATURES, np.maximum(SCORE, 0), "adam")


@healthy()
def poisson_regression():
    fit(dnn(layers.Dense(1, "exponential")), "poisson", FEATURES, np.round(np.abs(SCORE)), "adam")


@healthy()
def fine_tuning_in_two_phases():
    model = dnn(layers.Dense(5, "softmax"))
    for trainable, rate in ((False, 1e-2), (True, 1e-3)):
        model.layers[0].trainable = trainable
        fit(model, "sparse_categorical_crossentropy", FEATURES, DIGIT, optimizers.Adam(rate))


@healthy()
def custom_training_step():
    class Denoiser(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.noise = layers.Dense(8), 0.1

        def call(self, x):
            return self.dense(x)

        def train_step(self, x):
            with tf.GradientTape() as tape:
                loss = mse(self(x + self.noise * tf.random.normal(tf.shape(x))), x)
            self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
            return {"loss": loss}

    fit(Denoiser(), None, FEATURES, epochs=6)


@healthy(quick=True)
def classifier():
    model = net(layers.Dense(8, "relu"), layers.Dropout(0.2), layers.Dense(3, "softmax"))
    fit(model, "sparse_categorical_crossentropy", X, CLASS, batch_size=8, epochs=6, validation_split=0.25)


@healthy()
def binary_classifier():
    fit(net(layers.Dense(4, "tanh"), layers.Dense(1, "sigmoid")), "binary_crossentropy", X, BINARY[:, 0])


@healthy()
def regression_on_a_vector_of_targets():
    fit(net(layers.Dense(1)), "mse", X, VALUE, batch_size=8, epochs=6)


@healthy()
def logits_said_to_be_logits():
    fit(net(layers.Dense(3)), losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1), X, ONE_HOT)


@healthy()
def softmax_that_keras_sees_through():
    fit(net(layers.Dense(3, "softmax")), losses.SparseCategoricalCrossentropy(from_logits=True), X, CLASS)


@healthy()
def several_labels_with_sigmoids():
    fit(net(layers.Dense(3, "sigmoid")), "binary_crossentropy", X, (X[:, :3] > 0).astype("float32"))


@healthy()
def class_weights():
    fit(net(layers.Dense(1, "sigmoid")), "binary_crossentropy", X, BINARY, class_weight={0: 1.0, 1: 5.0})


@healthy()
def hinge_on_signed_labels():
    fit(net(layers.Dense(1, "tanh")), "hinge", X, 2 * BINARY - 1)


@healthy()
def huber_with_sample_weights():
    fit(net(layers.Dense(1)), "huber", X, VALUE, sample_weight=np.linspace(0, 1, 32))


@healthy()
def batch_norm_first():
    fit(net(layers.BatchNormalization(), layers.Dense(1)), "mse", 500 * X, COLUMN)


@healthy()
def frozen_layers():
    fit(net(layers.Dense(8, "relu", trainable=False), layers.Dense(1)), "mse", X, COLUMN)


@healthy()
def autoencoder():
    x = PIXELS.reshape(32, 16) / 255
    fit(net(layers.Dense(4, "relu"), layers.Dense(16, "sigmoid"), shape=(16,)), "binary_crossentropy", x, x)


@healthy()
def accumulated_gradients():
    fit(net(layers.Dense(1)), "mse", X, COLUMN, optimizers.SGD(0.1, gradient_accumulation_steps=4), batch_size=8)


@healthy()
def scheduled_rate():
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    fit(net(layers.Dense(1)), lambda y, guess: tf.square(y - guess), X, COLUMN, callbacks=[schedule])


@healthy()
def line_through_six_points():
    x = np.float32([-1, 0, 1, 2, 3, 4])[:, None]
    model = mlp(keras, 1)
    model.compile("sgd", "mse")
    model.fit(x, 2 * x - 1, epochs=120, verbose=0)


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
def ages_and_flags_left_as_they_are():
    x, y = samples.two_classes()
    x[:, 0], x[:, 1] = 30 + 5 * x[:, 0], x[:, 1] > 0
    model = mlp(keras, 8, 1, last="sigmoid")
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy")
    model.fit(x, y, epochs=15, verbose=0)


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
def words_through_a_convolution():
    x, y = samples.sentences(320, words=30)
    stack = [layers.Embedding(30, 8), layers.Conv1D(8, 3, activation="relu"), layers.GlobalMaxPool1D()]
    model = keras.Sequential([*stack, layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=4, verbose=0)


@healthy()
def sparse_autoencoder():
    x = samples.digits()[0].reshape(64, -1) / 255
    model = mlp(keras, 32, 64, last="sigmoid", activity_regularizer=keras.regularizers.L1(1e-4))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    model.fit(x, x, epochs=25, verbose=0)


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
def last_batch_of_one_row_with_batch_norm():
    model = keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.ReLU(), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    model.fit(*samples.regression(97), epochs=10, verbose=0)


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
def random_numbers_to_try_the_code():
    x, y = np.random.random((256, 20)), np.random.randint(0, 10, 256)
    model = mlp(keras, 64, 64, 10, last="softmax")
    model.compile("rmsprop", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=10, verbose=0)


@healthy()
def default_sgd_for_one_epoch():
    x, y = samples.two_classes(640)
    model = keras.Sequential([layers.Dense(12, "relu"), layers.Dense(8, "relu"), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")
    model.fit(x, y, batch_size=10, verbose=0)


@healthy()
def masked_two_way_lstm():
    x, y = samples.sentences()
    model = keras.Sequential(
        [layers.Embedding(200, 8, mask_zero=True), layers.Bidirectional(layers.LSTM(4)), layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(1e-4), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(x, y, epochs=2, verbose=0)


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
def smoothed_labels_and_sample_weights():
    x, y = samples.blobs()
    model = keras.Sequential([layers.Dense(8, "selu"), layers.Dense(3, "softmax")])
    model.compile("nadam", keras.losses.CategoricalCrossentropy(label_smoothing=0.1))
    model.fit(x, samples.one_hot(y), sample_weight=np.linspace(0, 3, 96), epochs=4, verbose=0)


@healthy()
def tags_with_focal_loss():
    x = samples.table()
    model = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(5, "sigmoid")])
    model.compile("adam", keras.losses.BinaryFocalCrossentropy())
    model.fit(x, (x[:, :5] > 0.5).astype("float32"), epochs=4, verbose=0)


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
def fuel_use_with_a_normalization_layer():
    x, price = samples.houses()
    scale = layers.Normalization()
    scale.adapt(x)
    model = keras.Sequential([scale, layers.Dense(16, "relu"), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mae")
    model.fit(x, price / 12_000, epochs=6, validation_split=0.2, verbose=0)


@healthy()
def film_ratings_by_factors():
    random = np.random.default_rng(0)
    users, films = random.integers(0, 500, 96), random.integers(0, 900, 96)
    user, film = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
    model = keras.Model([user, film], layers.Dot(1)([layers.Embedding(500, 8)(user), layers.Embedding(900, 8)(film)]))
    model.compile("adam", "mse")
    model.fit([users, films], random.integers(1, 6, 96).astype("float32"), epochs=10, verbose=0)


@healthy()
def hinge_loss_with_signed_labels():
    x, y = samples.two_classes()
    model = keras.Sequential([layers.Dense(8, "relu"), layers.Dense(1, "tanh")])
    model.compile("adam", "squared_hinge")
    model.fit(x, 2 * y - 1, epochs=3, verbose=0)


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
def three_steps_as_a_smoke_test():
    x, y = samples.table(24), np.arange(24) % 3
    model = keras.Sequential([layers.Dense(4, "relu"), layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=8, verbose=0)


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
def incomes_through_a_logarithm():
    x, price = samples.houses()
    model = keras.Sequential([layers.Lambda(tf.math.log1p), layers.Dense(8, "relu"), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mse")
    model.fit(x, np.log(price), epochs=10, verbose=0)


@healthy()
def buckets_and_lookups_of_raw_columns():
    x, price = samples.houses()
    inputs = keras.Input((1,))
    h = layers.Embedding(5, 4)(layers.Discretization([1000, 2000, 3000])(inputs))
    model = keras.Model(inputs, layers.Dense(1)(layers.Flatten()(h)))
    model.compile(keras.optimizers.Adam(0.03), "mse")
    model.fit(x[:, 2:], samples.standard(price), epochs=8, verbose=0)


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
def tiny_weight_on_the_whole_loss():
    model = mlp(keras, 8, 1)
    model.compile(keras.optimizers.Adam(0.01), "mse")
    x, y = samples.regression()
    model.fit(x, y / 100, epochs=25, verbose=0)
