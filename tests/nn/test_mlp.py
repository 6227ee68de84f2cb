from copy import deepcopy

import pytest
import torch

from goalrl.nn.mlp import MLP
from goalrl.nn.products import OneDNNProducts, Products, choose_products
from goalrl.nn.targets import Target, frozen

PRODUCTS = [
    (Products(torch.float32), 1e-5),
    (OneDNNProducts(), 1e-5),
    (Products(torch.bfloat16), 0.08),
]


def reference_for(network):
    """The same weights in torch's own layers."""
    modules = []
    for weight, bias in network.layers(network.flat.detach()):
        linear = torch.nn.Linear(*weight.shape)
        linear.load_state_dict({"weight": weight.T, "bias": bias})
        modules += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*modules[:-1])


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize("sizes", [[7, 32, 1], [7, 32, 16, 24, 3]])
@pytest.mark.parametrize(("products", "tolerance"), [*PRODUCTS, (None, 1e-5)])
def test_outputs_and_gradients_match_plain_autograd(sizes, products, tolerance):
    torch.manual_seed(0)
    network, inputs = MLP(sizes, products), torch.randn(64, 7, requires_grad=True)
    reference = reference_for(network)
    outputs, expected = network(inputs), reference(inputs)
    found = torch.autograd.grad(outputs.sin().sum(), [inputs, network.flat])
    wanted = torch.autograd.grad(expected.sin().sum(), [inputs, *reference.parameters()])
    assert outputs.dtype == torch.float32
    assert relative_error(outputs.detach(), expected.detach()) < tolerance
    assert relative_error(found[0], wanted[0]) < tolerance
    pieces = [piece for weight, bias in network.layers(found[1]) for piece in (weight.T, bias)]
    for piece, wanted_piece in zip(pieces, wanted[1:], strict=True):
        assert relative_error(piece, wanted_piece) < tolerance


@pytest.mark.parametrize(("products", "tolerance"), PRODUCTS)
def test_working_weights_follow_changes_and_copies(products, tolerance):
    torch.manual_seed(0)
    network, inputs = MLP([4, 16, 2], products), torch.randn(8, 4)
    network(inputs)
    copy = deepcopy(network)
    with torch.no_grad():
        for changed, factor in ((network, 2), (copy, -1)):
            changed.flat *= factor
            assert relative_error(changed(inputs), reference_for(changed)(inputs)) < tolerance


def test_a_frozen_network_passes_gradients_but_gets_none():
    network, inputs = MLP([4, 16, 1], Products(torch.float32)), torch.ones(2, 4, requires_grad=True)
    with frozen(network):
        outputs = network(inputs)
    outputs.sum().backward()
    assert inputs.grad.any()
    assert network.flat.grad is None
    assert network.flat.requires_grad


def test_a_target_follows_at_its_rate_and_interval():
    source = MLP([1, 1, 1])
    target, start = Target(source, rate=0.25, interval=2), source.flat.detach().clone()
    source.flat.data += 4
    target.follow()
    assert torch.equal(target.network.flat, start)
    target.follow()
    torch.testing.assert_close(target.network.flat, start + 1)


@pytest.mark.parametrize(
    ("cpu", "precision", "expected"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_f": True, "avx512_bf16": True}, "auto", "bfloat16"),
        ({"cpu_name": "Intel Xeon", "amx_bf16": True}, "auto", "bfloat16"),
        ({"cpu_name": "Intel Xeon", "amx_bf16": True}, "float32", "float32"),
        ({"cpu_name": "Intel Xeon", "avx512_f": True}, "auto", "float32"),
        ({"cpu_name": "AMD EPYC", "avx512_f": True}, "auto", "float32 (oneDNN)"),
        ({"cpu_name": "Apple M2"}, "auto", "float32"),
        ({"cpu_name": "Apple M2"}, "bfloat16", "bfloat16"),
    ],
)
def test_products_are_chosen_by_the_cpu(monkeypatch, cpu, precision, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    assert choose_products(precision, torch.device("cpu")).name == expected
