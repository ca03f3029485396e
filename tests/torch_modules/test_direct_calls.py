"""An operator that has only a lowering, called on tensors."""

import pytest
import torch

import opregistry
from opregistry import catalog
from opregistry.backends.torch.ops.lowered import call_lowering


def test_it_differentiates_on_the_inputs_device(device):
    normalise = opregistry.lookup("mxnet::L2Normalization")
    x = torch.randn(2, 3, 4, dtype=torch.float64, device=device, requires_grad=True)
    torch.testing.assert_close(normalise(x, mode="channel"), torch.nn.functional.normalize(x))
    assert torch.autograd.gradcheck(lambda x: normalise(x, eps=0.5), x)


def test_batch_norm_behaves_as_in_inference():
    x, mean, variance = torch.randn(4, 3), torch.zeros(3), torch.full((3,), 4.0)
    y = opregistry.lookup("mxnet::BatchNorm")(x, torch.rand(3), torch.ones(3), mean, variance, eps=0.0)
    torch.testing.assert_close(y, x / 2 + 1)
    assert not mean.any()


@pytest.mark.parametrize("output_score", [False, True])
def test_a_core_node_may_lack_its_last_output(output_score):
    inputs = [torch.rand(1, 24, 3, 3), torch.randn(1, 48, 3, 3) / 9, torch.tensor([[48.0, 48, 1]])]
    attributes = {"output_score": output_score, "rpn_post_nms_top_n": 5}
    got = call_lowering(catalog.resolve("mxnet::_contrib_Proposal"), inputs, attributes, native=True)
    want = opregistry.lookup("mxnet::_contrib_Proposal")(*inputs, **attributes)
    torch.testing.assert_close(
        [each for each in got if each is not None], list(want) if output_score else [want]
    )


def test_a_failure_names_the_operator():
    with pytest.raises(opregistry.Error, match="mxnet::FullyConnected"):
        opregistry.lookup("mxnet::FullyConnected")(
            torch.ones(2, 3), torch.ones(4, 5), num_hidden=4, no_bias=True
        )


def test_compile_follows_attributes_and_the_sizes_that_a_lowering_reads():
    squeeze, normalise = catalog.resolve("mxnet::squeeze"), catalog.resolve("mxnet::L2Normalization")

    def function(x, eps):
        return call_lowering(normalise, call_lowering(squeeze, [x], {}), {"eps": eps})[0]

    compiled = torch.compile(function, fullgraph=True, backend="eager")
    for shape, eps in [((2, 1, 3), 0.5), ((4, 2, 3), 0.5), ((4, 2, 1), 2.0)]:
        x = torch.randn(shape)
        torch.testing.assert_close(compiled(x, eps), function(x, eps))


def test_no_second_derivative_passes_over_an_output_whose_gradient_is_ignored():
    scores = torch.rand(2, 3, requires_grad=True)
    probabilities = opregistry.lookup("mxnet::SoftmaxOutput")(scores, torch.zeros(2))
    [gradient] = torch.autograd.grad(probabilities.sum(), scores, create_graph=True)
    torch.testing.assert_close(gradient, probabilities - torch.tensor([1, 0, 0]))
    with pytest.raises(opregistry.Error, match="no second derivative"):
        torch.autograd.grad(gradient.square().sum(), scores)
