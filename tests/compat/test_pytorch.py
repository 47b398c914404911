"""Both ways in from PyTorch, against its eager mode."""

import io
import pickle
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest

import graphir as gi

torch = pytest.importorskip("torch", reason="needs graphir[torch]")
pytest.importorskip("onnxscript", reason="needs graphir[torch]")
nn, Dim = torch.nn, torch.export.Dim


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(3, 16, 3, padding=1), nn.BatchNorm1d(16)
        self.mix = nn.Linear(16, 48)
        self.norm.running_mean.normal_()
        self.eval()

    def forward(self, x):
        tokens = self.norm(self.conv(x)).relu().transpose(1, 2)
        q, k, v = self.mix(tokens).unflatten(2, (6, 8)).transpose(1, 2).chunk(3, dim=1)
        return nn.functional.scaled_dot_product_attention(q, k, v), tokens.mean(1)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return Net().requires_grad_(False)


@pytest.fixture(scope="module")
def program(net):
    sizes = {"x": {0: Dim("batch"), 2: Dim("length", min=4, max=40)}}
    return torch.export.export(net, (torch.randn(2, 3, 9),), dynamic_shapes=sizes)


@pytest.fixture(scope="module")
def model(program):
    return gi.compile(program)


@pytest.fixture
def compiled(monkeypatch):
    """`torch.compile` with the declared entry point. It counts graphir's compilations."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    target = project["project"]["entry-points"]["torch_dynamo_backends"]["graphir"]
    real = gi.compile

    def counted(*arguments, **options):
        compiled.count += 1
        return real(*arguments, **options)

    def compiled(function, **options):
        backend = EntryPoint("graphir", target, "").load()
        return torch.compile(function, backend=backend, options={"backends": ["ref"]}, **options)

    compiled.count = 0
    monkeypatch.setattr(gi, "compile", counted)
    yield compiled
    torch.compiler.reset()


@pytest.mark.parametrize("shape", [(1, 3, 4), (3, 3, 40)])
def test_a_program_answers_tensors_with_tensors(model, net, shape):
    x = torch.randn(shape)

    torch.testing.assert_close(model(x), net(x))
    torch.testing.assert_close([*model.run({"x": x}).values()], net(x))
    assert all(isinstance(y, np.ndarray) for y in model(x.numpy()))
    assert set(model.placement.values()) == {"cpu_simd"}


def test_a_pickle_holds_the_weights(model):
    x = torch.randn(1, 3, 4)

    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(x), model(x))


def test_bad_tensors_are_named(model):
    with pytest.raises(gi.InputError, match="axis 2 was exported for sizes from 4 to 40"):
        model(torch.randn(1, 3, 41))
    with pytest.raises(gi.InputError, match="'x' needs gradients"):
        model(torch.randn(1, 3, 4, requires_grad=True))
    with pytest.raises(gi.InputError, match="'x' is on meta"):
        model(torch.empty(1, 3, 4, device="meta"))


def test_only_a_file_called_pt2_is_unpickled(program, net, tmp_path):
    torch.export.save(program, path := tmp_path / "net.pt2")
    (tmp_path / "net.onnx").write_bytes(data := path.read_bytes())
    (tmp_path / "cut.pt2").write_bytes(data[: len(data) // 2])
    x = torch.randn(2, 3, 5)

    torch.testing.assert_close(gi.compile(path, ["ref"])(x), net(x))
    for disguised in tmp_path / "net.onnx", data, io.BytesIO(data):
        with pytest.raises(gi.FileError, match=r"can run code.*\.pt2"):
            gi.compile(disguised)
    with pytest.raises(gi.FileError, match=r"cut\.pt2: is truncated"):
        gi.compile(tmp_path / "cut.pt2")


def test_the_keys_of_a_dict_name_the_outputs():
    class Named(nn.Module):
        def forward(self, x):
            return {"relu": x.abs(), "same": x, "again": x}

    x = torch.randn(3)

    results = gi.compile(torch.export.export(Named(), (x,)), ["ref"]).run({"x": x})

    torch.testing.assert_close(results, Named()(x))


def test_a_program_that_changes_itself_is_refused():
    program = torch.export.export(nn.BatchNorm1d(3), (torch.randn(4, 3),))

    with pytest.raises(gi.UnsupportedError, match=r"changes its own.*eval\(\)"):
        gi.compile(program)


def test_the_backend_compiles_once_for_all_sizes(compiled, net):
    fast = compiled(net, dynamic=True)

    for shape in (2, 3, 9), (4, 3, 5), (5, 3, 17):
        x = torch.randn(shape)
        with torch.inference_mode():
            torch.testing.assert_close(fast(x), net(x))

    assert compiled.count == 1


@torch.no_grad()
def test_the_backend_follows_each_modules_weights(compiled):
    first, second, x = nn.Linear(4, 2), nn.Linear(4, 2), torch.randn(3, 4)
    apply = compiled(lambda layer, x: layer(x))

    for layer in first, second, first:
        torch.testing.assert_close(apply(layer, x), layer(x))
    assert compiled.count == 2
    first.load_state_dict(second.state_dict())
    torch.testing.assert_close(apply(first, x), second(x))


def test_the_backend_takes_numbers_and_writes_to_its_inputs(compiled):
    def step(total, x, start, scale):
        total += x[start:].sum(0) * scale
        y = total * 2
        return y, y, x.shape[0] - start

    fast = compiled(step, dynamic=True)
    mine, theirs = torch.zeros(3, dtype=torch.bfloat16), torch.zeros(3, dtype=torch.bfloat16)

    for rows, start in (7, 2), (9, 4):
        x = torch.randint(4, (rows, 3)).bfloat16()
        torch.testing.assert_close(fast(mine, x, start, 0.5), step(theirs, x, start, 0.5))

    torch.testing.assert_close(mine, theirs)
    assert compiled.count == 1


def test_the_backend_refuses_to_lose_gradients(compiled):
    with pytest.raises(gi.UnsupportedError, match=r"no gradients.*torch\.no_grad"):
        compiled(nn.Linear(4, 2))(torch.randn(3, 4))
