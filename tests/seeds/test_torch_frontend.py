"""torch.ops, and everything in PyTorch that traces, casts or captures."""

import onnxruntime
import pytest
import torch

import opregistry
import opregistry.torch

DEPTHWISE = {"kernel": [3, 3], "num_filter": 4, "num_group": 4, "pad": [1, 1]}
FOCAL = {"num_classes": 2, "gamma": 2.0}


def calls(device):
    """For each operator, its inputs and attributes. Those that have a gradient ask for it."""
    x, p, w, b = (
        torch.rand(shape, device=device) for shape in [(2, 4, 5, 6), (2, 4, 5, 6), (4, 1, 3, 3), (4,)]
    )
    labels, one = (
        torch.randint(-1, 2, (2, 2, 5, 6), dtype=torch.int32, device=device),
        torch.ones(1, device=device),
    )
    leaf, filters, bias = (each.clone().requires_grad_() for each in (x, w, b))
    norm = x.norm(dim=1)
    return {
        "caffe2::SoftmaxFocalLoss": ((leaf, labels, one), FOCAL),
        "caffe2::SoftmaxFocalLossGradient": ((x, labels, one, p.flatten(), one), FOCAL),
        "mxnet::Convolution": ((leaf, filters, bias), DEPTHWISE),
        "mxnet::_backward_Convolution": ((p, x, w), DEPTHWISE | {"req": "null,write,write"}),
        "paddle::p_norm": ((leaf,), {"porder": 3.0, "axis": 1}),
        "paddle::p_norm_grad": ((x, norm, torch.rand_like(norm)), {"axis": 1}),
        "paddle::kldiv_loss": ((leaf, p), {"reduction": "batchmean"}),
        "paddle::kldiv_loss_grad": ((x, p, one), {}),
        "thnn::binary_cross_entropy": ((leaf, p), {}),
        "thnn::BCECriterion_updateOutput": ((leaf, p, x), {"reduce": False}),
        "thnn::BCECriterion_updateGradInput": ((x, p, one), {}),
    }


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 1, 3, 3))
        self.p_norm = opregistry.lookup("paddle::p_norm")

    def forward(self, x, labels):
        y = torch.ops.mxnet.Convolution(x, self.weight, no_bias=True, **DEPTHWISE)
        focal, _ = torch.ops.caffe2.SoftmaxFocalLoss(y, labels, x.new_ones(1), **FOCAL)
        entropy = torch.ops.thnn.BCECriterion(y.sigmoid(), x.sigmoid().detach())
        divergence = torch.ops.paddle.kldiv_loss(y.log_softmax(1), x.softmax(1).detach())
        return focal + entropy + divergence + self.p_norm(y, porder=3.0, axis=1).mean()


def batch(device, size=2, width=6):
    labels = torch.randint(-1, 2, (size, 2, 5, width), dtype=torch.int32, device=device)
    return torch.randn(size, 4, 5, width, device=device), labels


def step(function, network, inputs):
    loss = function(*inputs)
    return loss, *torch.autograd.grad(loss, network.weight)


@pytest.mark.parametrize("name", list(calls("cpu")))
def test_opcheck(name, device):
    framework, op = name.split("::")
    results = torch.library.opcheck(getattr(getattr(torch.ops, framework), op).default, *calls(device)[name])
    assert set(results.values()) == {"SUCCESS"}


def test_compile_with_free_sizes(device):
    network = Network().to(device)
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(network, fullgraph=True, dynamic=True, backend=backend)
    for inputs in (batch(device), batch(device, 3, 9)):
        torch.testing.assert_close(step(compiled, network, inputs), step(network, network, inputs))


def test_compile_keeps_channels_last_and_takes_the_lowering(device):
    def two_layers(x, depthwise, dense):
        y = torch.ops.mxnet.Convolution(x, depthwise, no_bias=True, **DEPTHWISE)
        return y, torch.ops.mxnet.Convolution(y, dense, kernel=[1, 1], num_filter=3, no_bias=True)

    x = batch(device)[0].contiguous(memory_format=torch.channels_last)
    inputs = x, torch.randn(4, 1, 3, 3, device=device), torch.randn(3, 4, 1, 1, device=device)
    got = torch.compile(two_layers, fullgraph=True, backend="aot_eager")(*inputs)
    torch.testing.assert_close(got, two_layers(*inputs), check_stride=True)


def test_the_out_overload_adds(device):
    (dy, x, w), _ = calls(device)["mxnet::_backward_Convolution"]

    def accumulate(dw):
        torch.ops.mxnet._backward_Convolution(
            dy, x, w, req="null,add,null", out=[None, dw, None], **DEPTHWISE
        )

    want = 1 + torch.ops.mxnet._backward_Convolution(dy, x, w, **DEPTHWISE)[1]
    for function in (accumulate, torch.compile(accumulate, fullgraph=True, backend="aot_eager")):
        function(dw := torch.ones_like(w))
        torch.testing.assert_close(dw, want)


def test_export_and_trace():
    network, inputs, others = Network(), batch("cpu"), batch("cpu")
    program = torch.export.export(network, inputs)
    for copy in (program.module(), program.run_decompositions().module(), torch.jit.trace(network, inputs)):
        torch.testing.assert_close(copy(*others), network(*others))


def test_vmap():
    x = torch.rand(3, 4, 5)
    torch.testing.assert_close(torch.vmap(opregistry.lookup("paddle::p_norm"))(x), x.norm(dim=-1))


def test_autocast_convolves_in_half_and_keeps_losses_in_float(device):
    network, (x, labels) = Network().to(device), batch(device)
    with torch.autocast(device, torch.bfloat16):
        assert (
            torch.ops.mxnet.Convolution(x, network.weight, no_bias=True, **DEPTHWISE).dtype == torch.bfloat16
        )
        mixed = step(network, network, (x, labels))
    torch.testing.assert_close(mixed, step(network, network, (x, labels)), rtol=0.05, atol=0.05)


def test_second_derivatives_come_from_the_lowering():
    x = torch.rand(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: torch.ops.paddle.p_norm(x, porder=3.0), [x])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_another_stream_and_graph_capture():
    network, inputs, others = Network().cuda(), batch("cuda"), batch("cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)  # a kernel on any other stream would read its input too early
        on_stream = [each.detach() for each in step(network, network, [each.clone() for each in others])]
    stream.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = [each.detach() for each in step(network, network, inputs)]
    for static, new in zip(inputs, others, strict=True):
        static.copy_(new)
    graph.replay()
    want = step(network, network, others)
    assert all(map(torch.equal, captured, want)) and all(map(torch.equal, on_stream, want))


def test_onnx_export_runs_in_onnxruntime(tmp_path):
    network, path = Network().eval(), tmp_path / "network.onnx"
    size = {0: torch.export.Dim("batch")}
    torch.onnx.export(network, batch("cpu"), path, dynamo=True, dynamic_shapes=(size, size), verbose=False)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(opregistry.ort_library_path())
    x, labels = batch("cpu", 3)
    [got] = onnxruntime.InferenceSession(path, options).run(None, {"x": x.numpy(), "labels": labels.numpy()})
    torch.testing.assert_close(torch.tensor(got), network(x, labels))


def test_inputs_on_two_devices():
    with pytest.raises(opregistry.Error, match="on both"):
        torch.ops.paddle.kldiv_loss(torch.ones(2), torch.ones(2, device="meta"))
