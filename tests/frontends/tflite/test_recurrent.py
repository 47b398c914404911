import itertools

import numpy as np
import pytest

import graphir as gi
from tests.frontends.tflite.writer import LiteRT, Writer, compile_file
from tests.machines import skip_unless_x86

TANH = 4
SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
OPTIONS = {"LSTM": "LSTMOptions", SEQUENCE: "UnidirectionalSequenceLSTMOptions"}
PARTS = ("cifg", "peephole", "projection", "norm", "clip")
MIXES = [mix for count in range(6) for mix in itertools.combinations(PARTS, count)]


class Floats(Writer):
    """Writes seeded weights. `matrices` is their type: int8 or uint8 makes a hybrid operator."""

    def __init__(self, seed=0, matrices="float32"):
        super().__init__()
        self.rng, self.matrices = np.random.default_rng(seed), matrices

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def matrix(self, *shape):
        if self.matrices == "float32":
            return self.constant(self.normal(*shape) / 2)
        codes = self.rng.integers(-127, 128, shape, np.int8)
        return self.constant(codes.view(self.matrices), scale=self.rng.uniform(0.003, 0.005))

    peephole = matrix

    def bias(self, size):
        return self.constant(self.normal(size))

    norm = bias

    def states(self, batch, outputs, units):
        return [self.tensor("float32", (batch, size), variable=True) for size in (outputs, units)]


class Integers(Writer):
    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.h = {"scale": self.rng.uniform(0.005, 0.01), "zero_point": self.rng.integers(-9, 9)}

    def _codes(self, shape, dtype, largest):
        top = np.iinfo(dtype).max
        codes = self.rng.integers(-top, top + 1, shape, dtype)
        return self.constant(codes, scale=self.rng.uniform(0.5, 1) * largest / top)

    def matrix(self, *shape):
        return self._codes(shape, "int8", 0.8)

    def peephole(self, size):
        return self._codes(size, "int16", 1)

    def norm(self, size):
        return self._codes(size, "int16", 2)

    def bias(self, size):
        return self.constant(self.rng.integers(-9000, 9000, size, np.int32))

    def states(self, batch, outputs, units):
        cell_scale = 2.0 ** self.rng.integers(-15, -8)
        return [
            self.tensor("int8", (batch, outputs), variable=True, name="h", **self.h),
            self.tensor("int16", (batch, units), variable=True, name="c", scale=cell_scale),
        ]


def gates(mix, make, *shape, count=4):
    return [None if gate == 0 and "cifg" in mix else make(*shape) for gate in range(count)]


def lstm_weights(w, mix, features, units, outputs):
    """The 17 tensors between the input and the states."""
    return [
        *gates(mix, w.matrix, units, features),
        *gates(mix, w.matrix, units, outputs),
        *(gates(mix, w.peephole, units, count=3) if "peephole" in mix else [None] * 3),
        *gates(mix, w.bias, units),
        *([w.matrix(outputs, units), w.bias(outputs)] if "projection" in mix else [None] * 2),
    ]


def add_lstm(w, kind, mix, x, y, *, batch, features, units, outputs, **options):
    inputs = [x, *lstm_weights(w, mix, features, units, outputs), *w.states(batch, outputs, units)]
    inputs += gates(mix, w.norm, units) if "norm" in mix else [None] * 4
    clips = {"cell_clip": 0.8, "proj_clip": 0.4} if "clip" in mix else {}
    options = {"fused_activation_function": TANH, **clips, **options}
    w.operator(kind, inputs, [y], OPTIONS[kind], **options)


def float_lstm(w, kind, mix, shape, batch, **options):
    x, y = w.input(shape), w.tensor()
    sizes = {"features": shape[-1], "units": 7, "outputs": 4 if "projection" in mix else 7}
    add_lstm(w, kind, mix, x, y, batch=batch, **sizes, **options)
    return w.finish(y)


def int8_lstm(w, kind, mix, shape, batch, units=6, hidden_zero=25, **options):
    x = w.input(shape, "int8", scale=0.011, zero_point=-20)
    y = w.tensor("int8", **w.h)
    hidden = {"scale": 0.0041, "zero_point": hidden_zero} if "projection" in mix else w.h
    inner = [w.tensor("int16", scale=w.rng.uniform(2e-4, 5e-4)) for _ in range(4)]
    inner.append(w.tensor("int8", **hidden))
    # LiteRT applies a peephole to only as many cells as there are outputs.
    outputs = units - 2 if "projection" in mix and "peephole" not in mix else units
    sizes = {"features": shape[-1], "units": units, "outputs": outputs}
    add_lstm(w, kind, mix, x, y, batch=batch, intermediates=inner, **sizes, **options)
    return w.finish(y)


def assert_calls_agree(data, folder, atol=2e-5, calls=3):
    """Several calls in a row, so that each starts from the state that the last one left."""
    model, peer = compile_file(data, folder), LiteRT(data, reference=True)
    rng = np.random.default_rng(1)
    for _ in range(calls):
        inputs = {name: seeded(rng, info.shape, info.dtype) for name, info in model.inputs.items()}
        pairs = zip(model.run(inputs).values(), peer(*inputs.values()), strict=True)
        for actual, expected in pairs:
            tolerance = atol if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


def seeded(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape, np.float32)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("mix", MIXES, ids="+".join)
def test_float_lstm_sequences(mix, tmp_path):
    time_major = len(mix) % 2 == 1
    shape = (4, 2, 5) if time_major else (2, 4, 5)
    data = float_lstm(Floats(MIXES.index(mix)), SEQUENCE, mix, shape, 2, time_major=time_major)
    assert_calls_agree(data, tmp_path)


@pytest.mark.parametrize("activation", [1, 2, 3, 4])
def test_float_lstm_steps_with_each_activation(activation, tmp_path):
    options = {"fused_activation_function": activation}
    data = float_lstm(Floats(activation), "LSTM", PARTS, (3, 5), 3, **options)
    assert_calls_agree(data, tmp_path)


@pytest.mark.parametrize("matrices", ["int8", "uint8"])
@pytest.mark.parametrize("mix", [(), ("cifg", "peephole", "projection")], ids="+".join)
def test_hybrid_lstm_is_within_litert_s_rounding_of_activations(matrices, mix, tmp_path):
    data = float_lstm(Floats(matrices=matrices), SEQUENCE, mix, (2, 4, 5), 2)
    assert_calls_agree(data, tmp_path, atol=0.01)


@pytest.mark.parametrize("mix", MIXES, ids="+".join)
def test_int8_lstm_sequences_have_litert_s_bits(mix, tmp_path):
    skip_unless_x86(mix)
    seed = MIXES.index(mix)
    time_major = len(mix) % 2 == 1
    shape = (5, 2, 9) if time_major else (2, 5, 9)
    data = int8_lstm(Integers(seed), SEQUENCE, mix, shape, 2, 4 + seed, time_major=time_major)
    assert_calls_agree(data, tmp_path)


@pytest.mark.parametrize("mix", [(), PARTS], ids="+".join)
def test_int8_lstm_steps_have_litert_s_bits(mix, tmp_path):
    skip_unless_x86(mix)
    assert_calls_agree(int8_lstm(Integers(), "LSTM", mix, (3, 9), 3), tmp_path, calls=6)


def test_a_projection_of_a_state_whose_zero_point_is_the_lowest_code(tmp_path, each_backend):
    skip_unless_x86(PARTS)
    data = int8_lstm(Integers(), "LSTM", PARTS, (3, 9), 3, hidden_zero=-128)
    x = seeded(np.random.default_rng(0), (3, 9), "int8")
    model = compile_file(data, tmp_path, backends=[each_backend])
    np.testing.assert_array_equal(model(x), *LiteRT(data, reference=True)(x))


@pytest.mark.parametrize("quantized", [False, True])
def test_basic_kernel(quantized, tmp_path):
    skip_unless_x86(quantized)
    w, batch, features, units = Floats(), 3, 5, 8
    if quantized:
        signal, cell = {"dtype": "uint8", "scale": 1 / 128, "zero_point": 128}, {"dtype": "int16"}
        cell["scale"] = 2**-11
        codes = seeded(w.rng, (4 * units, features + units), "uint8")
        weights = w.constant(codes, scale=0.0123, zero_point=120)
        bias = w.constant(w.rng.integers(-9000, 9000, 4 * units, np.int32), scale=0.0123 / 128)
    else:
        signal = cell = {}
        weights, bias = w.matrix(4 * units, features + units), w.bias(4 * units)
    x = w.input((batch, features), **signal)
    h, c = (w.tensor(shape=(batch, units), variable=True, **kind) for kind in (signal, cell))
    outputs = [w.tensor(**kind) for kind in (signal, cell, signal, cell)]
    options = {"kernel_type": 1, "fused_activation_function": TANH}
    w.operator("LSTM", [x, h, weights, bias, c], outputs, "LSTMOptions", **options)
    assert_calls_agree(w.finish(*outputs[:2]), tmp_path, calls=20)


def test_diagonal_recurrent_weights(tmp_path):
    w = Floats()
    inputs = [w.input((2, 4, 5)), *lstm_weights(w, (), 5, 3, 3), *w.states(2, 3, 3)]
    inputs[5:9] = gates((), w.matrix, 3)
    options = {"diagonal_recurrent_tensors": True, "fused_activation_function": TANH}
    y = w.apply(SEQUENCE, inputs, OPTIONS[SEQUENCE], **options)
    assert_calls_agree(w.finish(y), tmp_path)


def rnn_tensors(w, batch, features, units):
    state = w.tensor("float32", (batch, units), variable=True)
    return [w.matrix(units, features), w.matrix(units, units), w.bias(units), state]


@pytest.mark.parametrize(("matrices", "atol"), [("float32", 2e-5), ("int8", 0.02)])
@pytest.mark.parametrize(
    ("kind", "table", "shape", "options"),
    [
        ("RNN", "RNNOptions", (2, 5), {}),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions", (2, 4, 5), {}),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions", (4, 2, 5), {"time_major": True}),
    ],
)
def test_rnn(kind, table, shape, options, matrices, atol, tmp_path):
    w = Floats(matrices=matrices)
    inputs = [w.input(shape), *rnn_tensors(w, 2, 5, 3)]
    y = w.apply(kind, inputs, table, fused_activation_function=TANH, **options)
    assert_calls_agree(w.finish(y), tmp_path, atol)


def bidirectional(cell, aux, merge, time_major):
    w, mix = Floats(), ("cifg", "peephole")
    shape = (4, 2, 5) if time_major else (2, 4, 5)
    inputs = [w.input(shape)]
    if cell == "RNN":
        inputs += rnn_tensors(w, 2, 5, 3) + rnn_tensors(w, 2, 5, 3)
        aux_weights = [w.matrix(3, 5), w.matrix(3, 5)]
    else:
        inputs += lstm_weights(w, mix, 5, 3, 3) + lstm_weights(w, mix, 5, 3, 3)
        inputs += w.states(2, 3, 3) + w.states(2, 3, 3)
        aux_weights = gates(mix, w.matrix, 3, 5) + gates(mix, w.matrix, 3, 5)
    inputs.append(None if aux == "none" else w.input(shape))
    inputs += [tensor if aux == "weighted" else None for tensor in aux_weights]
    outputs = [w.tensor() for _ in range(1 if merge else 2)]
    options = {"time_major": time_major, "merge_outputs": merge, "fused_activation_function": TANH}
    table = f"BidirectionalSequence{cell}Options"
    w.operator(f"BIDIRECTIONAL_SEQUENCE_{cell}", inputs, outputs, table, **options)
    return w.finish(*outputs)


@pytest.mark.parametrize("cell", ["RNN", "LSTM"])
@pytest.mark.parametrize("aux", ["none", "weighted", "backward"])
@pytest.mark.parametrize("merge", [False, True])
def test_bidirectional(cell, aux, merge, tmp_path):
    time_major = bidirectional(cell, aux, merge, time_major=True)
    assert_calls_agree(time_major, tmp_path)

    # LiteRT's batch-major kernels contradict its time-major ones, which NNAPI's cases confirm.
    model = compile_file(bidirectional(cell, aux, merge, time_major=False), tmp_path)
    rng = np.random.default_rng(0)
    inputs = {name: seeded(rng, (2, 4, 5), "float32") for name in model.inputs}
    expected = LiteRT(time_major)(*(x.swapaxes(0, 1).copy() for x in inputs.values()))
    for actual, y in zip(model.run(inputs).values(), expected, strict=True):
        np.testing.assert_allclose(actual, y.swapaxes(0, 1), atol=2e-5)


def test_float_lstm_needs_no_intermediates_and_no_optional_inputs(tmp_path):
    w = Floats()
    inputs = [w.input((1, 2, 3)), *lstm_weights(w, (), 3, 2, 2), *w.states(1, 2, 2)]
    y = w.apply(SEQUENCE, inputs, OPTIONS[SEQUENCE], fused_activation_function=TANH)
    assert_calls_agree(w.finish(y), tmp_path)


def test_a_sequence_may_come_in_pieces_and_batch_rows_are_apart(tmp_path):
    def model_for(batch):
        data = int8_lstm(Integers(), SEQUENCE, (), (batch, None, 9), batch)
        return compile_file(data, tmp_path)

    model, x = model_for(2), seeded(np.random.default_rng(0), (2, 4, 9), "int8")
    whole = model(x)
    assert not np.array_equal(model(x), whole)

    model.reset_state()
    np.testing.assert_array_equal(np.hstack([model(x[:, :2]), model(x[:, 2:])]), whole)
    for row in range(2):
        np.testing.assert_array_equal(model_for(1)(x[row, None])[0], whole[row])


def test_state_can_be_read_and_set(tmp_path):
    model = compile_file(int8_lstm(Integers(), SEQUENCE, (), (1, 3, 9), 1), tmp_path)
    x = seeded(np.random.default_rng(0), (1, 3, 9), "int8")
    first = model(x)
    saved = dict(model.state)
    np.testing.assert_array_equal(saved["h"], first[:, -1])
    second = model(x)

    model.state.update(saved)

    np.testing.assert_array_equal(model(x), second)


@pytest.mark.parametrize(
    ("slot", "shape", "message"),
    [
        (2, None, "a gate's w is omitted"),
        (3, (3, 4), r"w tensors must be alike.*\(3, 4\)"),
        (10, (3,), "a gate's peephole is omitted"),
        (18, (1, 3), r"h has shape \(1, 3\), but a batch of 2"),
        (19, None, "c is omitted"),
    ],
)
def test_tensors_that_do_not_fit_are_named(slot, shape, message, tmp_path):
    w = Floats()
    inputs = [w.input((2, 4, 5)), *lstm_weights(w, (), 5, 3, 3), *w.states(2, 3, 3)]
    inputs[slot] = shape and w.matrix(*shape)
    y = w.apply(SEQUENCE, inputs, OPTIONS[SEQUENCE], fused_activation_function=TANH)
    with pytest.raises(gi.GraphirError, match=message):
        compile_file(w.finish(y), tmp_path)


@pytest.mark.parametrize(("name", "calls"), [("mnist_lstm_float32", 2), ("dtln_lstm_int8", 12)])
def test_trained_models(name, calls, shared, tmp_path):
    data = (shared / "models" / "tflite" / f"{name}.tflite").read_bytes()
    assert_calls_agree(data, tmp_path, calls=calls)
