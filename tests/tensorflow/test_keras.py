"""Keras models: direct calls, predict, evaluate and fit, gradients, and enable."""

import copy
import pickle

import keras
import numpy
import pytest
import tensorflow as tf
from checks import assert_agrees, assert_differ, assert_replays, fallen, floats, ints, on_openvino, randomise, replay
from keras import layers

import ovbridge.tensorflow

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")


def mlp(*more):
    return randomise(keras.Sequential([keras.Input((6,)), layers.Dense(16, "relu"), *more, layers.Dense(3)]))


def cnn():
    stack = [layers.Conv2D(4, 3, padding="same"), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]
    stack += [layers.Conv2D(6, 3, 2, "same", activation="relu"), layers.Flatten(), layers.Dense(3)]
    return randomise(keras.Sequential([keras.Input((8, 8, 1)), *stack]))


def transformer():
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(20, 16, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, "gelu")(x)))
    return randomise(keras.Model(tokens, layers.Dense(3)(layers.GlobalAveragePooling1D()(x))))


def twins(build, optimizer="adam", **settings):
    """Two models that start alike."""
    models = []
    for _ in range(2):
        keras.utils.set_random_seed(1)
        models.append(build())
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        models[-1].compile(optimizer, loss, metrics=["accuracy"], **settings)
    return models


def data_for(model, count=40):
    x = floats(count, *model.input_shape[1:]).numpy()
    return x, x.reshape(count, -1)[:, :3].argmax(1)


def test_the_stand_in_is_used_as_the_model_is(tmp_path):
    model = mlp()
    fast = assert_replays(model, lambda: (numpy.random.rand(2, 6),), fallback=False)
    assert isinstance(fast, keras.Sequential) and fast.layers == model.layers
    x = floats(2, 6)
    fast.save(tmp_path / "model.keras")
    assert_agrees(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))
    assert_agrees(keras.Model(port := keras.Input((6,)), fast(port))(x), model(x))

    other = mlp()
    other.save_weights(tmp_path / "other.weights.h5")
    assert_differ(other(x), model(x))
    model.load_weights(tmp_path / "other.weights.h5")
    assert_agrees(fast(x), other(x))
    assert fast.report().replays == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda fast: pickle.loads(pickle.dumps(fast))])
def test_a_copy_is_compiled_with_the_same_options(duplicate):
    model, x = mlp(), floats(2, 6)
    expected, twin = model(x), duplicate(on_openvino(model, disabled_ops="Relu"))
    model.set_weights(mlp().get_weights())
    assert_agrees(twin(x), expected)
    assert isinstance(twin, keras.Sequential) and twin.report().replays == 1 and fallen(twin) == {"tf::Relu"}


def test_a_subclass_is_built_by_its_first_call_and_its_attributes_are_watched():
    class Scaled(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.gain = layers.Dense(2), 2.0

        def call(self, x):
            return self.dense(x) * self.gain

    model, x = Scaled(), floats(3, 4)
    fast = on_openvino(model, fallback=False)
    for _ in range(2):
        assert_agrees(fast(x), model(x))
    assert_agrees(replay(fast, x), model(x))
    model.gain = 3.0
    assert_agrees(fast(x), model(x))
    model.dense.activation = tf.tanh
    assert_agrees(fast(x), model(x))
    assert_agrees(replay(fast, x), model(x))


def test_a_stand_in_takes_training_from_the_layer_that_calls_it():
    inner = on_openvino(mlp(layers.Dropout(0.5)))
    outer, x = layers.Lambda(lambda x: inner(x)), floats(4, 6)
    assert_differ(outer(x, training=True), inner(x))
    assert_agrees(outer(x, training=False), inner(x))


def test_masks_reach_the_caller():
    embed = keras.Sequential([keras.Input((3,), dtype="int32"), layers.Embedding(5, 2, mask_zero=True)])
    fast = assert_replays(embed, lambda: (ints(1, 3, low=0, high=5),), fallback=False)
    assert replay(fast, tf.constant([[1, 0, 2]]))._keras_mask.numpy().tolist() == [[True, False, True]]


def test_a_transformer_at_any_length():
    model = transformer()
    fast = on_openvino(model, fallback=False, dynamic={0: {0: (1, 8), 1: (2, 32)}})
    first = fast(ints(2, 5, low=0, high=20))
    for shape in ((1, 9), (8, 32), (2, 5)):
        tokens = tf.concat([ints(shape[0], 1, low=1, high=20), ints(shape[0], shape[1] - 1, low=0, high=20)], 1)
        assert_agrees(replay(fast, tokens), model(tokens))
    assert_differ(first, model(tokens))
    assert {"tf::LayerNormalization", "tf::Gelu", "tf::Einsum"} <= fast.report().ran_on_openvino.keys()


def test_an_lstm():
    model = randomise(keras.Sequential([keras.Input((5, 4)), layers.Dense(6), layers.LSTM(8), layers.Dense(3)]))
    model(floats(2, 5, 4))
    fast = assert_replays(model, lambda: (floats(2, 5, 4),))
    assert "tf::MatMul" in fast.report().ran_on_openvino
    model.set_weights([weight * 2 for weight in model.get_weights()])
    x = floats(2, 5, 4)
    assert_agrees(fast(x), model(x))


def test_predict_and_evaluate():
    model, reference = twins(mlp, steps_per_execution=2)
    fast, (x, y) = on_openvino(model, fallback=False), data_for(model)
    assert_agrees(fast.predict(x, 16, verbose=0), reference.predict(x, 16, verbose=0))
    assert fast.report().replays == 3
    weights = numpy.random.rand(len(x))
    results = [each.evaluate(x, y, 16, verbose=0, sample_weight=weights) for each in (fast, reference)]
    assert_agrees(*results)
    assert_agrees(fast.predict_on_batch(x[:16]), reference.predict_on_batch(x[:16]))
    assert_agrees(fast.test_on_batch(x[:16], y[:16]), reference.test_on_batch(x[:16], y[:16]))
    assert fast.report().replays == 8
    model.predict(x, verbose=0)
    assert fast.report().replays == 8


def assert_fits_alike(fast, reference, x, y, epochs=4, **settings):
    histories = [each.fit(x, y, 16, epochs, shuffle=False, verbose=0, **settings).history for each in (fast, reference)]
    assert_agrees(*({name: numpy.array(curve) for name, curve in each.items()} for each in histories), 1e-3)
    assert histories[0]["loss"][-1] < histories[0]["loss"][0]
    assert_agrees(fast.optimizer.iterations.numpy(), reference.optimizer.iterations.numpy())


@pytest.mark.parametrize(("build", "optimizer"), [(mlp, "adam"), (cnn, "sgd")])
def test_fit_follows_tensorflow(build, optimizer):
    model, reference = twins(build, optimizer)
    fast, (x, y) = on_openvino(model, fallback=False), data_for(model)
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.02 / (1 + epoch))
    assert_fits_alike(fast, reference, x, y, callbacks=[schedule])
    assert (fast.report().replays, fast.report().compiles) == (12, 2)
    assert_agrees(fast(x), reference(x), 1e-3)


def test_fit_with_dropout_draws_the_same_masks():
    model, reference = twins(lambda: mlp(layers.Dropout(0.3)), "rmsprop")
    fast, (x, y) = on_openvino(model), data_for(model, 32)
    assert_fits_alike(fast, reference, x, y, epochs=6, validation_data=(x[:16], y[:16]))
    assert fast.report().replays == 18 and "tf::MatMul" not in fallen(fast)


@pytest.mark.parametrize("options", [{"fallback": False}, {"min_region_ops": 10_000}], ids=["compiled", "left"])
def test_the_loss_of_each_output_is_averaged_as_keras_does_with_a_last_small_batch(options):
    def two_heads():
        keras.utils.set_random_seed(1)
        port = keras.Input((6,))
        model = keras.Model(port, {name: layers.Dense(1, name=name)(port) for name in "ba"})
        model.compile("sgd", dict.fromkeys("ab", "mse"))
        return model

    fast, x = ovbridge.tensorflow.compile(two_heads(), **options), floats(18, 6).numpy()
    y = {"b": x[:, :1] * numpy.arange(18, dtype="float32")[:, None], "a": x[:, 1:2]}
    assert_agrees(*(each.fit(x, y, 8, 2, 0, shuffle=False).history for each in (fast, two_heads())))
    assert fast.report().replays == (6 if "fallback" in options else 0)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"placement": "openvino"}, {"min_region_ops": 10_000}], ids=["compiled", "left"])
def test_datasets_that_hold_none_or_ragged_tensors_or_run_out(options):
    class Pooled(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(3)

        def call(self, x):
            return self.dense(tf.reduce_sum(x, 1))

    x, y = floats(10, 2, 4), ints(10, low=0, high=3)
    dense = tf.data.Dataset.from_tensor_slices((x, y)).batch(4)
    for data in (
        dense.map(lambda x, y: (x, y, None)),
        dense.map(lambda x, y: (tf.RaggedTensor.from_tensor(x), y)),
        dense.filter(lambda x, y: True),
    ):
        model, reference = twins(lambda: (made := Pooled(), made(x))[0], steps_per_execution=2)
        fast = ovbridge.tensorflow.compile(model, **options)
        assert_agrees(*(each.fit(data, epochs=2, verbose=0, shuffle=False).history for each in (fast, reference)))
        assert fast.report().replays == (6 if "placement" in options else 0)


def test_fit_after_the_model_is_compiled_again():
    model, _ = twins(mlp)
    fast, (x, y) = ovbridge.tensorflow.compile(model), data_for(model, 16)
    fast.train_on_batch(x, y)
    model.layers[0].trainable = False
    model.compile("sgd", model.loss)
    before = model.get_weights()
    fast.train_on_batch(x, y)
    assert [(a == b).all() for a, b in zip(before, model.get_weights(), strict=True)] == [True, True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "adagrad", "nadam"])
def test_fit_of_a_cnn_with_other_optimizers(optimizer):
    model, reference = twins(cnn, optimizer)
    assert_fits_alike(fast := on_openvino(model, fallback=False), reference, *data_for(model, 32))
    assert fast.report().replays == 8


@pytest.mark.slow
@pytest.mark.parametrize("recurrent", [False, True])
def test_fit_on_tokens(recurrent):
    def lstm():
        return keras.Sequential([keras.Input((6,), dtype="int32"), layers.Embedding(20, 8), layers.LSTM(3)])

    model, reference = twins(lstm if recurrent else transformer)
    x = ints(32, 6, low=1, high=20).numpy()
    assert_fits_alike(fast := on_openvino(model), reference, x, x[:, 0] % 3)
    assert fast.report().replays == 8, fast.report()


@pytest.mark.slow
def test_a_step_with_a_loop_is_left_to_keras_by_default():
    model, reference = twins(lambda: keras.Sequential([keras.Input((4, 3)), layers.GRU(3)]))
    assert_fits_alike(fast := ovbridge.tensorflow.compile(model), reference, *data_for(model, 32))
    assert fast.report().replays == 0 and "loop" in fast.report().fell_back[0].cause


@pytest.mark.slow
def test_fit_with_a_schedule_clipping_averages_accumulation_and_class_weights():
    model, reference = twins(mlp)
    for each in (model, reference):
        schedule = keras.optimizers.schedules.CosineDecay(1e-2, 20)
        settings = {"global_clipnorm": 1.0, "use_ema": True, "gradient_accumulation_steps": 2}
        each.compile(keras.optimizers.AdamW(schedule, **settings), each.loss)
    assert_fits_alike(fast := on_openvino(model), reference, *data_for(model, 64), class_weight={0: 1, 1: 2, 2: 0.5})
    assert fast.report().replays == 16


@pytest.mark.slow
def test_fit_on_batches_of_every_length_shares_a_plan():
    model, reference = twins(transformer, "sgd")
    fast = on_openvino(model)
    for batch, length in [(4, 5), (4, 6), (3, 7), (4, 9), (2, 12), (5, 3)]:
        x = ints(batch, length, low=1, high=20).numpy()
        assert_agrees(*(each.train_on_batch(x, x[:, 0] % 3) for each in (fast, reference)), 1e-3)
    assert (fast.report().replays, fast.report().traces) == (6, 3), fast.report()


def gradients_of(model, x, **arguments):
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(tf.sin(model(x, **arguments)))
    return [loss, *tape.gradient(loss, [x, *model.trainable_weights])]


def test_gradients_under_a_tape():
    model, reference = twins(lambda: mlp(layers.BatchNormalization(), layers.Dropout(0.5)))
    fast = on_openvino(model)
    for _ in range(3):
        x = floats(8, 6)
        found, expected = gradients_of(fast, x, training=True), gradients_of(reference, x, training=True)
        assert_agrees(found, expected, 1e-3)
        for each, gradients in ((model, found), (reference, expected)):
            for weight, gradient in zip(each.trainable_weights, gradients[2:], strict=True):
                weight.assign_sub(gradient * 0.01)
        assert_agrees(model.get_weights(), reference.get_weights())
    assert (fast.report().replays, fast.report().traces) == (6, 2)


def test_the_backward_pass_uses_the_weights_of_the_forward_pass():
    v, x = tf.Variable(2.0), tf.constant([3.0])

    @tf.custom_gradient
    def rounded(x):
        return tf.round(x), lambda gradient: gradient * 10

    fast = on_openvino(lambda x: (rounded(x * v), x, tf.argmax(x)), fallback=False)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y, same, _ = fast(x)
        loss = y + same
    v.assign(100.0)
    assert [each.numpy().item() for each in tape.gradient(loss, [x, v])] == [21, 30]


def test_higher_derivatives_jacobians_and_forward_mode():
    def derivatives(function, x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = function(x)
            first = inner.gradient(y, x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
            z = function(x)
        return first, outer.gradient(first, x), tape.jacobian(y, x), accumulator.jvp(z)

    weight, x = tf.Variable(floats(3, 3)), floats(1, 3)

    def function(x):
        return tf.tanh(x @ weight)

    assert_agrees(derivatives(on_openvino(function), x), derivatives(function, x))


def test_a_custom_training_step_compiles_whole():
    def step_of(model):
        def step(x, y):
            with tf.GradientTape() as tape:
                loss = model.loss(y, model(x, training=True))
            model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            return loss

        return step

    model, reference = twins(mlp)
    fast, x, y = on_openvino(step_of(model), fallback=False), floats(8, 6), ints(8, low=0, high=3)
    assert_agrees([fast(x, y) for _ in range(4)], [step_of(reference)(x, y) for _ in range(4)])
    assert (fast.report().replays, fast.report().compiles) == (3, 1)  # The first call builds the optimizer.


def test_enable_reaches_every_model_until_disable():
    model, reference = twins(mlp)
    x, y = data_for(model, 16)
    model.predict(x, verbose=0)  # Keras has made its function before.
    expected = reference.fit(x, y, 16, 3, verbose=0, shuffle=False).history["loss"], reference(x)
    own = dict(vars(keras.Model))
    ovbridge.tensorflow.enable(fallback=False)
    try:
        assert ovbridge.tensorflow.is_enabled()
        with ovbridge.report() as report:
            assert_agrees((model.fit(x, y, 16, 3, verbose=0, shuffle=False).history["loss"], model(x)), expected)
            assert_agrees(model.predict(x, verbose=0), expected[1].numpy())
            mlp().predict(x, verbose=0)
        assert report.replays == 6
    finally:
        ovbridge.tensorflow.disable()
    with ovbridge.report() as report:
        assert_agrees(model.predict(x, verbose=0), model(x).numpy())
    assert report.replays == 0 and vars(keras.Model) == own and not ovbridge.tensorflow.is_enabled()
    with pytest.raises(ovbridge.InvalidArgumentError, match="device"):
        ovbridge.tensorflow.enable(devise="CPU")
