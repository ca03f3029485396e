import dataclasses

import onnx_ir as ir
import pytest
import torch

from opregistry import Model, catalog
from opregistry.graph import Builder, Value
from opregistry.graph.legacy import LegacyGraph, legacy_node, weight
from opregistry.graph.lowering import LOWERINGS, lowering_of


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        torch.backends.cudnn.allow_tf32 = False
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def model_of(monkeypatch):
    """A model of one legacy node, which `build(g, *inputs, *weights)` lowers."""
    borrowed = lowering_of(catalog.find("mxnet", "Flatten"))

    def make(build, inputs=("x",), weights=None):
        def lowering(g: Builder, *operands: Value):
            return build(g, *operands)

        monkeypatch.setitem(LOWERINGS, ("mxnet", "Flatten"), dataclasses.replace(borrowed, function=lowering))
        fed = [ir.Value(name=name) for name in inputs]
        stored = [weight(name, array) for name, array in (weights or {}).items()]
        node = legacy_node("mxnet", "Flatten", "layer", fed + stored, {}, ["y"])
        return Model(LegacyGraph(ir.Graph(fed, node.outputs, nodes=[node], initializers=stored, name="one")))

    return make
