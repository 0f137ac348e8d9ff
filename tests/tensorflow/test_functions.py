"""Plain functions, tf.functions and SavedModels: structure, fallback, effects, variables, state and sizes."""

import collections
import gc
import pickle
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy
import pytest
import tensorflow as tf
from checks import assert_agrees, assert_replays, fallen, floats, ints, on_openvino, replay

import ovbridge.tensorflow
from ovbridge.tensorflow import _variables

pytestmark = pytest.mark.filterwarnings("ignore:Part of this model")

Pair = collections.namedtuple("Pair", "first second")


def test_default_options_run_the_first_call_on_openvino():
    v = tf.Variable([1.0, 2.0])
    fast = ovbridge.tensorflow.compile(lambda x: x * v)
    assert fast(tf.ones(2)).numpy().tolist() == [1, 2]
    v.assign([3.0, 4.0])
    assert fast(tf.ones(2)).numpy().tolist() == [3, 4]
    assert (fast.report().replays, fast.report().ran_on_openvino) == (2, {"tf::Mul": 1})


def test_nested_arguments_results_and_calls():
    inner = tf.function(lambda pair, scale: pair.first * scale + pair.second)
    middle = tf.function(lambda pair: (inner(pair, 2.0), inner(Pair(*pair[::-1]), 3.0)), jit_compile=True)

    def function(batch, *, power):
        a, b = middle(Pair(batch["x"], batch["rest"][0]))
        return {"pair": Pair(a, b**power), "same": [a, a, batch["x"]], "plain": (None, 3, "text"), "size": tf.size(a)}

    fast = on_openvino(function, fallback=False)
    fast({"x": floats(3), "rest": [floats(3)]}, power=2)
    batch = {"x": floats(3), "rest": [floats(3)]}
    assert_agrees(replay(fast, batch, power=2), function(batch, power=2))
    assert_agrees(fast(batch, power=3), function(batch, power=3))


def test_arrays_ragged_tensors_and_variables_as_arguments():
    @tf.function
    def function(array, ragged, variable):
        return array * variable, ragged * 2

    ragged, variable = tf.RaggedTensor.from_row_lengths(floats(3), [2, 1]), tf.Variable(2.0)
    fast = assert_replays(function, lambda: (floats(2).numpy(), ragged, variable))
    assert_agrees(fast(floats(2).numpy() * 0 + 1, ragged, tf.Variable(5.0))[0], tf.fill([2], 5.0))


def test_results_are_not_overwritten():
    fast = on_openvino(lambda x: x + 1)
    for shape in ((), (1,), (10_000,)):
        assert [y.numpy().max() for y in [fast(tf.fill(shape, float(i))) for i in range(4)]] == [1, 2, 3, 4]


def test_no_op_reads_variables_that_only_the_plan_has_changed(monkeypatch):
    folded, total = tf.Variable(2.0 * tf.ones(2)), tf.Variable(tf.zeros(2))
    fast = on_openvino(lambda x: total.assign_add(x * folded) + 0, fallback=False)
    fast(tf.ones(2))
    monkeypatch.delattr(_variables.Variables, "read")
    assert [fast(tf.ones(2)).numpy()[0] for _ in range(3)] == [4, 6, 8]


@pytest.mark.usefixtures("either_way")
def test_values_that_were_read_from_an_updated_variable_stay():
    total = tf.Variable(tf.zeros(5000))

    def function(x):
        old = total.read_value()
        total.assign_add(x)
        return old

    fast, kept = on_openvino(function, fallback=False), {}
    for step in range(16):
        old = fast(tf.ones(5000))
        if step in (3, 9):
            kept[step] = tf.identity(old)
        if step in (6, 11):
            kept[step + 1] = total.read_value()
    assert {step: x.numpy().max() for step, x in kept.items()} == {3: 3, 7: 7, 9: 9, 12: 12}
    total.assign_sub(tf.fill([5000], 6.0))
    assert replay(fast, tf.ones(5000)).numpy().min() == 10


def test_an_assignment_that_is_still_queued_is_noticed():
    v, x = tf.Variable(floats(2, 2)), floats(1, 2)
    fast = assert_replays(lambda x: x @ v, lambda: (floats(1, 2),), fallback=False)
    with tf.experimental.async_scope():
        v.assign(tf.linalg.inv(tf.eye(300))[:2, :2])
        y = fast(x)
    assert_agrees(y, x)


def test_an_unsupported_op_runs_between_regions():
    def function(x):
        with tf.name_scope("block"), tf.name_scope("solver"):
            return tf.nn.relu(tf.linalg.inv(x @ x + 9 * tf.eye(3))) * 2

    with pytest.warns(UserWarning, match="tf::MatrixInverse"):
        fast = assert_replays(function, lambda: (floats(3, 3),))
    (entry,) = fast.report().fell_back
    assert entry[:3] == ("tf::MatrixInverse", "block.solver", "it has no translation")
    assert {"tf::MatMul", "tf::Relu"} <= fast.report().ran_on_openvino.keys()
    with pytest.raises(ovbridge.UnsupportedOpError, match="tf::MatrixInverse"):
        ovbridge.tensorflow.compile(function, fallback=False)(floats(3, 3))


@pytest.mark.parametrize(
    ("names", "expected"),
    [("Tanh, matmul", {"tf::Tanh", "tf::MatMul"}), (["tf::Tanh"], {"tf::Tanh"}), (["Erfc"], {"tf::Gelu"})],
)
def test_disabled_ops(names, expected):
    fast = assert_replays(lambda x: tf.nn.gelu(tf.tanh(x @ x) + 1) - 1, lambda: (floats(3, 3),), disabled_ops=names)
    assert fallen(fast) == expected
    assert "tf::Sub" in fast.report().ran_on_openvino


def test_control_flow_runs_in_tensorflow():
    step = tf.Variable(1.5)

    def function(x):
        y = x * 2
        if tf.reduce_sum(y) > 0:
            y = -y
        while tf.reduce_max(y) < 5:
            y += step
        return tf.switch_case(tf.cast(y[0] > 5, tf.int32), [lambda: y, lambda: y * 3]) + 1

    fast = assert_replays(function, lambda: (floats(4),))
    for x in (floats(4, low=1, high=2), floats(4, low=-2, high=-1)):
        step.assign_add(0.25)
        assert_agrees(fast(x), function(x))
    assert "tf::Mul" in fast.report().ran_on_openvino


def test_sizes_that_depend_on_values():
    def function(x):
        kept = tf.boolean_mask(x * 2, x > 0) + 1
        return kept, tf.tanh(tf.reduce_sum(kept) / tf.cast(tf.size(kept), tf.float32))

    fast = on_openvino(function)
    for _ in range(12):
        x = floats(30)
        assert_agrees(fast(x), function(x))
    assert_agrees(replay(fast, x), function(x))
    assert fast.report().compiles <= 3


def test_strings_and_tables_feed_a_region():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)
    embeddings = tf.Variable(floats(3, 4))

    @tf.function
    def function(texts):
        ids = table.lookup(tf.strings.split(texts).to_tensor("", shape=[None, 3]))
        return tf.tanh(tf.reduce_sum(tf.gather(embeddings, ids), 1)), tf.strings.upper(texts)

    fast = on_openvino(function)
    for texts in (["a b", "c"], ["b", "b a a"], ["a", ""], ["a b a", "b b"], ["b"], ["a a"], ["a"]):
        assert_agrees(fast(tf.constant(texts)), function(tf.constant(texts)))
    assert_agrees(replay(fast, tf.constant(["b a"])), function(tf.constant(["b a"])))
    assert "tf::Tanh" in fast.report().ran_on_openvino


def test_each_effect_happens_once_even_when_a_check_fails():
    seen, count = [], tf.Variable(0.0)

    @tf.function
    def function(x):
        count.assign_add(1)
        y = tf.numpy_function(lambda x: seen.append(count.numpy().item()) or x, [x], tf.float32)
        return tf.nn.relu(tf.ensure_shape(y, [2]) * 2)

    fast = on_openvino(function)
    for x in ([1.0, -1.0], [2.0, 3.0], [numpy.nan, 1e20], [1.0, numpy.inf], [4.0, 5.0]):
        assert_agrees(fast(tf.constant(x)), tf.nn.relu(tf.constant(x) * 2))
    assert seen == [1, 2, 3, 4, 5]


def test_an_assertion_still_raises():
    def function(x):
        tf.debugging.assert_positive(x)
        return x * 2

    fast = assert_replays(function, lambda: (floats(2, low=1, high=2),))
    with pytest.raises(tf.errors.InvalidArgumentError):
        fast(tf.constant([1.0, -1.0]))


def test_wrong_sizes_raise_tensorflows_error():
    fast = on_openvino(lambda x: x @ tf.ones((3, 2)))
    for _ in range(2):
        with pytest.raises(tf.errors.InvalidArgumentError):
            fast(floats(2, 4))
        fast(floats(2, 3))
    replay(fast, floats(2, 3))


def test_random_numbers_are_new_in_each_call():
    fast = on_openvino(lambda x: x + tf.random.uniform([8]))
    assert len({fast(tf.zeros(8)).numpy().tobytes() for _ in range(4)}) == 4


CHANGES = {
    "assign": lambda v, folder: v.assign(v * 2),
    "assign_add": lambda v, folder: v.assign_add(tf.ones_like(v)),
    "slice": lambda v, folder: v[1].assign([7.0, 8.0]),
    "scatter": lambda v, folder: v.scatter_nd_add([[0, 1]], [3.0]),
    "tf.function": lambda v, folder: tf.function(lambda: v.assign_sub(v * 0.5))(),
    "xla": lambda v, folder: tf.function(lambda: v.assign_sub(v * 0.5), jit_compile=True)(),
    "optimizer": lambda v, folder: tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=1.0, delta=v + 1),
    "checkpoint": lambda v, folder: tf.train.Checkpoint(v=v).read(
        tf.train.Checkpoint(v=tf.Variable(floats(2, 2))).write(str(folder / "saved"))
    ),
}


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_variable_is_noticed(change, tmp_path):
    v = tf.Variable(floats(2, 2))
    fast = assert_replays(lambda x: x @ v, lambda: (floats(1, 2),), fallback=False)
    for _ in range(2):
        CHANGES[change](v, tmp_path)
        x = floats(1, 2)
        assert_agrees(fast(x), x @ v)
    assert_agrees(replay(fast, x), x @ v)


def test_equal_values_and_sparse_reads_cause_no_compile():
    v = tf.Variable(floats(3, 2))
    fast = assert_replays(lambda index: tf.gather(v, index) * 2, lambda: (ints(2, low=0, high=3),), fallback=False)
    v.assign(v.numpy())
    replay(fast, tf.constant([0, 2]))
    v.scatter_update(tf.IndexedSlices([[5.0, 6.0]], [2]))
    assert fast(tf.constant([2, 2])).numpy().tolist() == [[10, 12]] * 2
    assert fast.report().compiles == 2


def test_variables_that_keep_changing_stop_being_folded():
    v = tf.Variable(0.0)
    fast = on_openvino(lambda x: x + v)
    for step in range(10):
        v.assign(step)
        assert fast(tf.ones(1)).numpy() == step + 1
    assert fast.report().compiles == 4


def test_a_function_assigns_variables_from_many_threads():
    total = tf.Variable(0.0)
    before = total.read_value()

    def function(x):
        old = total.read_value()
        total.assign_add(tf.reduce_sum(x))
        return total - old

    fast = on_openvino(function, fallback=False)
    with ThreadPoolExecutor(4) as pool:
        assert [y.numpy() for y in pool.map(lambda i: fast(tf.fill([2], float(i))), range(50))] == [*range(0, 100, 2)]
    assert (total.numpy(), before.numpy(), fast.report().compiles) == (2450, 0, 1)


def test_a_variable_whose_size_changes():
    v = tf.Variable([1.0], shape=[None])
    fast = on_openvino(lambda x: x * tf.cast(tf.size(v), tf.float32))
    for size in (1, 1, 3, 2):
        v.assign(tf.ones(size))
        assert fast(tf.ones(1)).numpy() == size


SCALE = 2.0


def test_python_values_that_a_plain_function_reads_are_watched(monkeypatch):
    settings, array, offset = {"gain": [1.0]}, numpy.ones(2, "float32"), tf.constant(1.0)

    def function(x):
        return x * SCALE * settings["gain"][0] * array + offset

    fast = assert_replays(function, lambda: (floats(2),))
    x = floats(2)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert_agrees(fast(x), function(x))
    settings["gain"][0] = 5.0
    assert_agrees(fast(x), function(x))
    array[1] = 7
    assert_agrees(fast(x), function(x))
    offset = tf.constant(9.0)
    assert_agrees(fast(x), function(x))
    assert_agrees(replay(fast, x), function(x))


def test_code_that_no_graph_can_stand_for_runs_eagerly():
    calls = []
    counting = on_openvino(lambda x: calls.append(x) or x * len(calls))
    assert [counting(tf.ones(1)).numpy().item() for _ in range(4)] == [1, 2, 3, 4]
    assert "Python's state" in counting.report().fell_back[0].cause

    drawing = on_openvino(lambda x: x * random.random())
    assert len({drawing(tf.ones(1)).numpy().item() for _ in range(4)}) == 4

    reading = on_openvino(lambda x: x * float(x.numpy().sum()))
    assert [reading(tf.fill([1], value)).numpy().item() for value in (2.0, 3.0)] == [4, 9]
    assert "numpy" in reading.report().fell_back[0].cause


def test_a_number_that_keeps_changing_does_not_keep_compiling():
    fast = on_openvino(lambda x, step: x + step)
    assert [fast(tf.zeros(1), float(step)).numpy().item() for step in range(20)] == [*range(20)]
    assert fast.report().compiles <= 4


def test_sizes_that_keep_changing_share_a_plan():
    kernel = floats(3, 3, 2, 4)

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 2]), tf.TensorSpec([None, 1])])
    def function(x, gain):
        y = tf.nn.avg_pool2d(tf.nn.max_pool2d(tf.nn.conv2d(x, kernel, 2, "SAME"), 3, 2, "SAME"), 2, 1, "SAME")
        rows = tf.reshape(y, [tf.shape(y)[0], -1, 4])[:, 1:]
        positions = tf.cast(tf.range(tf.shape(rows)[1]), tf.float32) / tf.cast(tf.shape(x)[1], tf.float32)
        return tf.reduce_sum(rows, -1) * gain + positions, tf.shape(rows), tf.zeros([tf.shape(x)[0], 2])

    fast = on_openvino(function, fallback=False)
    for batch, height, width in [(2, 9, 8), (3, 10, 9), (2, 12, 11), (1, 7, 16), (4, 13, 6), (5, 33, 20), (2, 8, 8)]:
        args = floats(batch, height, width, 2), floats(batch, 1)
        assert_agrees(fast(*args), function(*args))
    assert (fast.report().compiles, fast.report().replays) == (3, 7)


def test_a_signature_with_a_fixed_batch_still_shares_a_plan():
    function = tf.function(lambda x: tf.cumsum(x, 1), input_signature=[tf.TensorSpec([1, None])])
    fast = on_openvino(function, fallback=False)
    for length in range(2, 9):
        assert_agrees(fast(x := floats(1, length)), function(x))
    assert fast.report().compiles == 3
    with pytest.raises(TypeError):
        on_openvino(function)(floats(2, 3))


def test_declared_sizes_compile_once_around_a_fallback():
    def function(x):
        return tf.reshape(tf.math.digamma(x * x + 1), [tf.shape(x)[0] * 3]) * 2

    fast = on_openvino(function, dynamic={"x": {0: (1, 64)}}, disabled_ops="Reshape")
    fast(floats(3, 3))
    for batch in (1, 2, 64):
        x = floats(batch, 3)
        assert_agrees(replay(fast, x), function(x))


def test_python_code_that_looks_at_a_size_is_not_generalised_past_it():
    def function(x):
        return x * 2 if x.shape[0] == 6 else x + 1

    fast = on_openvino(function)
    for size in (*range(2, 9), 6, 7):
        x = floats(size)
        assert_agrees(fast(x), function(x))


def test_a_saved_model_signature(tmp_path):
    model = keras.Sequential([keras.Input((4,), name="x"), keras.layers.Dense(3, "tanh")])
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    signature = loaded.signatures["serving_default"]
    fast = on_openvino(signature, fallback=False)
    for batch in range(1, 6):
        x = floats(batch, 4)
        assert_agrees(fast(x=x), signature(x=x))
    loaded.variables[0].assign(floats(4, 3))
    assert_agrees(fast(x=x), signature(x=x))
    assert (fast.report().compiles, fast.report().replays) == (4, 6)
    with pytest.raises(ovbridge.InvalidArgumentError, match="serving_default"):
        ovbridge.tensorflow.compile(loaded)


def test_inside_a_tf_function_it_is_the_original():
    fast, x = on_openvino(tf.tanh), floats(2)
    assert_agrees(tf.function(fast)(x), tf.tanh(x))
    assert "inside a tf.function" in fast.report().fell_back[0].cause
    assert_replays(lambda x: fast(x) * 2, lambda: (floats(2),), fallback=False)


@ovbridge.tensorflow.compile
def doubled(x):
    return x * 2


def test_a_compiled_function_is_pickled():
    twin, x = pickle.loads(pickle.dumps(doubled)), floats(2)
    assert_agrees(twin(x), x * 2)
    assert (twin.report().replays, doubled.report().replays) == (1, 0)


def test_the_package_is_imported_when_it_is_first_named(monkeypatch):
    package = ovbridge.tensorflow
    monkeypatch.delattr(ovbridge, "tensorflow")
    assert ovbridge.tensorflow is package


def test_a_compiled_function_is_freed():
    v = tf.Variable(floats(2))
    fast = assert_replays(lambda x, v=v: x * v, lambda: (floats(2),))
    with tf.GradientTape() as tape:
        y = fast(floats(2))
    tape.gradient(y, v)
    alive = weakref.ref(v)
    del fast, v, tape, y
    gc.collect()
    assert alive() is None
