"""The compiled kernels and the rest of acceleration, against plain PyTorch."""

import copy
import functools
import shutil

import pytest
import torch
from helpers import CPU, call, random_inputs, tiny
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from pixelplay import GameSpec, NetworkSettings, Optimizer, TrainingSettings
from pixelplay._compute import kernels, products
from pixelplay._compute.acceleration import accelerate, plain_copy
from pixelplay._compute.layers import conv_forward, linear_forward
from pixelplay.scripts import encoders, models

can_compile = shutil.which("cc") and torch.backends.cpu.get_cpu_capability().startswith("AVX")
needs_kernels = pytest.mark.skipif(not can_compile, reason="needs a C compiler and AVX2")


@pytest.fixture(autouse=True, scope="module")
def _kernels_on():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(kernels.SWITCH, "on")
        patch.setattr(kernels, "serve_dense_layers", lambda: True)
        kernels.library.cache_clear()
        yield
    kernels.library.cache_clear()


def fast_convolution(*sizes):
    layer = nn.Conv2d(*sizes)
    layer._conv_forward = functools.partial(conv_forward, layer)
    return layer


def fast_dense(*sizes):
    layer = nn.Linear(*sizes)
    layer.forward = functools.partial(linear_forward, layer)
    return layer


def with_gradients(function, layer, inputs):
    outputs = function(inputs)
    weights = torch.linspace(-1, 1, outputs.numel()).view(outputs.shape)
    return outputs, *torch.autograd.grad(outputs, [inputs, *layer.parameters()], weights)


def assert_alike(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4 * theirs.abs().max().item())


@needs_kernels
@given(
    batch=st.integers(1, 7),
    channels=st.sampled_from([1, 3, 4, 16, 48]),
    outputs=st.sampled_from([8, 16, 48]),
    kernel=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stride=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    padding=st.sampled_from([0, 0, 1]),
    margins=st.tuples(st.integers(0, 9), st.integers(0, 9)),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_a_convolution_is_pytorchs(
    batch, channels, outputs, kernel, stride, padding, margins, layout
):
    torch.manual_seed(0)
    layer = fast_convolution(channels, outputs, kernel, stride, padding)
    inputs = torch.randn(batch, channels, *map(sum, zip(kernel, margins, strict=True)))
    inputs = inputs.contiguous(memory_format=layout).requires_grad_()
    theirs = with_gradients(
        lambda x: torch.conv2d(x, layer.weight, layer.bias, stride, padding), layer, inputs
    )
    assert kernels.library()
    ours = with_gradients(layer, layer, inputs)
    assert_alike(ours, theirs)
    assert ours[2].is_contiguous()


@needs_kernels
@given(st.integers(1, 300), st.integers(1, 600), st.sampled_from([5, 16, 256, 1040]))
@example(1, 600, 256)
@example(32, 515, 256)
@example(48, 600, 16)
def test_a_dense_layer_is_pytorchs(batch, size, outputs):
    torch.manual_seed(0)
    layer, inputs = fast_dense(size, outputs), torch.randn(batch, size, requires_grad=True)
    theirs = with_gradients(lambda x: functional.linear(x, *layer.parameters()), layer, inputs)
    assert_alike(with_gradients(layer, layer, inputs), theirs)


@needs_kernels
@given(
    sizes=st.tuples(*[st.sampled_from([1, 27, 96, 130, 288])] * 3),
    transposed=st.tuples(st.booleans(), st.booleans()),
)
def test_a_product_of_any_layouts_is_pytorchs(sizes, transposed):
    torch.manual_seed(0)
    a, b = (
        torch.randn(shape[::-1]).T if flipped else torch.randn(shape)
        for shape, flipped in zip((sizes[:2], sizes[1:]), transposed, strict=True)
    )
    assert_alike([products.matmul(a, b)], [a @ b])


@needs_kernels
@given(
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 300), st.integers(1, 300)),
    layout=st.sampled_from(["rows", "columns", "neither", "expanded"]),
    threads=st.integers(1, 3),
)
def test_a_ragged_product_reads_and_writes_only_its_own_numbers(sizes, layout, threads):
    rows, depth, columns = sizes
    a, bias = torch.randn(rows, depth), torch.randn(columns)
    around = torch.full((2 * depth + 9, 2 * columns + 9), torch.nan)
    around = around.T.contiguous().T if layout == "columns" else around
    b = (around[::2, ::2] if layout == "neither" else around)[:depth, :columns].normal_()
    b = b[:1].expand_as(b) if layout == "expanded" else b
    frame = torch.full((rows + 1, columns + 17), 7.0)
    out = frame[:rows, :columns]
    torch.set_num_threads(threads)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_LEAST_SHARED_WORK", 0)
        products._product(a, products._matrix(a), b, out, products._matrix(out), bias)
    assert_alike([out], [a @ b + bias])
    assert frame[rows:].eq(7).all()
    assert frame[:, columns:].eq(7).all()


@pytest.mark.parametrize("side", [3, 128])
def test_a_product_keeps_its_precision_under_autocast(side):
    a, b = torch.randn(2, side, side)
    with torch.autocast("cpu", torch.bfloat16):
        product = products.matmul(a, b)
    assert torch.equal(product, products.matmul(a, b))


@needs_kernels
@pytest.mark.parametrize("shape", [(96, 288), (288, 96), (32, 32, 3, 3)])
def test_soap_with_the_compiled_product_is_the_plain_one(shape, monkeypatch):
    results = []
    for compiled in (True, False):
        monkeypatch.setattr(kernels, "serve_dense_layers", lambda compiled=compiled: compiled)
        torch.manual_seed(0)
        weight = torch.zeros(shape, requires_grad=True)
        optimizer = Optimizer([weight], TrainingSettings(optimizer="soap"))
        for side in ("left", "right"):  # of full rank, so that rounding does not choose the bases
            gram = optimizer.state_dict()["soap"]["0"][f"{side}_gram"]
            gram.copy_(torch.linspace(1, 2, len(gram)).diag())
        for gradient in torch.randn(12, *shape):
            optimizer.apply([gradient.clone()], lr=0.1)
        results.append([weight.detach()])
    assert not torch.equal(results[0][0], results[1][0])
    assert_alike(*results)


@needs_kernels
def test_the_number_of_threads_changes_no_bit():
    layer, inputs = fast_convolution(32, 64, 4, 2), torch.randn(5, 32, 20, 20, requires_grad=True)
    results = []
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        results.append(with_gradients(layer, layer, inputs)[:3])
    assert all(all(map(torch.equal, results[0], other)) for other in results[1:])


@needs_kernels
def test_inputs_that_do_not_fit_are_an_error():
    with pytest.raises(RuntimeError, match="channels"):
        fast_convolution(4, 16, 3)(torch.zeros(1, 3, 8, 8))
    with pytest.raises(ValueError, match="does not fit"):
        fast_convolution(4, 16, 3)(torch.zeros(1, 4, 2, 8))


def test_second_derivatives_are_pytorchs():
    ours = nn.Sequential(
        fast_convolution(4, 16, 4, 2), nn.Tanh(), nn.Flatten(), fast_dense(144, 16), nn.Tanh()
    )
    theirs = nn.Sequential(
        nn.Conv2d(4, 16, 4, 2), nn.Tanh(), nn.Flatten(), nn.Linear(144, 16), nn.Tanh()
    )
    theirs.load_state_dict(ours.state_dict())
    inputs = torch.randn(3, 4, 8, 8, requires_grad=True)

    def of_penalty(network):
        (slope,) = torch.autograd.grad(network(inputs).sum(), inputs, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [inputs, *network.parameters()])

    assert_alike(of_penalty(ours), of_penalty(theirs))


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("name", ["small", "residual"])
def test_an_accelerated_network_computes_the_same_and_its_plain_copy_is_the_original(
    name, bfloat16
):
    spec = GameSpec((1, 12, 12), 4, 2, 3)
    original = models.DeepQNetwork(encoders.Encoder(spec, NetworkSettings(network=name, init="he")))
    fast, inputs = copy.deepcopy(original), random_inputs(spec, 5)
    accelerate(fast, CPU, bfloat16)
    expected, found = original(*inputs), copy.deepcopy(fast)(*inputs)
    error = (found - expected).norm() / expected.norm()
    assert found.dtype == torch.float32
    assert 1e-4 < error < 0.05 if bfloat16 else error < 1e-5
    plain = plain_copy(fast, CPU)
    assert [*map(type, plain.modules())] == [*map(type, original.modules())]
    assert torch.equal(plain(*inputs), expected)


def test_without_a_compiler_pytorchs_kernels_are_used(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(kernels, "library", kernels.library.__wrapped__)
    assert kernels.library() is None
    monkeypatch.setattr(kernels, "library", lambda: None)
    assert call("train_dqn", tiny("train_dqn"), "--steps 100 --run-dir", run) == 0
    assert "PyTorch's kernels" in capsys.readouterr().out
