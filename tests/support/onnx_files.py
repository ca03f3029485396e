"""Makes small ONNX files, and runs them on each route."""

import numpy as np
import onnx
import onnxruntime
import torch

import opregistry


def parse(text, opset, weights=None, producer="", **domains):
    """`text` is a graph in ONNX's own syntax. An opset of None leaves out the import."""
    model = onnx.ModelProto(ir_version=3 if (opset or 1) < 7 else 8, producer_name=producer)
    model.graph.CopyFrom(onnx.parser.parse_graph(text))
    for domain, version in ({"": opset} if opset else {}).items() | domains.items():
        model.opset_import.add(domain=domain, version=version)
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def one_node(op_type, opset, inputs, outputs=1, domain="", **attributes):
    """The model and its feeds. An input in a list is stored in the file, and one of None is left out."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {name: np.asarray(value) for name, value in given.items() if name and not isinstance(value, list)}
    stored = [
        onnx.numpy_helper.from_array(np.asarray(value[0]), name)
        for name, value in given.items()
        if isinstance(value, list)
    ]
    declared = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
    ]
    results = [onnx.ValueInfoProto(name=f"y{index}") for index in range(outputs)]
    node = onnx.helper.make_node(op_type, names, [each.name for each in results], domain=domain)
    node.attribute.extend(onnx.helper.make_attribute(*each) for each in attributes.items())
    graph = onnx.helper.make_graph([node], "one_node", declared, results, stored)
    imports = [onnx.helper.make_opsetid(*each) for each in ({domain: 1} | {"": opset}).items()]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=8), feeds


def with_free_sizes(model):
    for info in model.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"{info.name}_{axis}"
    return model


def stock(model, feeds, library=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if library:
        options.register_custom_ops_library(opregistry.ort_library_path())
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def loaded(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    return opregistry.load(folder / "model.onnx", **options)


def assert_same(got, expected, tolerance=1e-5):
    expected = expected if isinstance(expected, list | tuple) else [expected]
    got = got if isinstance(got, list | tuple) else [got]
    for result, wanted in zip(got, expected, strict=True):
        result, wanted = (
            x.detach().numpy() if torch.is_tensor(x) else np.asarray(x) for x in (result, wanted)
        )
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(result, wanted, tolerance, tolerance)


def check_every_route(model, feeds, expected, folder, tolerance=1e-5, **options):
    """The session, the ported file in stock onnxruntime, and the PyTorch module. Returns the repairs."""
    session = opregistry.InferenceSession(model.SerializeToString(), **options)
    assert_same(session.run(None, feeds), expected, tolerance)
    repaired = loaded(model, folder, **options)
    ported = repaired.to_onnx(feeds)
    if repaired.repairs:
        onnx.checker.check_model(ported)
    assert_same(stock(ported, feeds), expected, tolerance)
    module = repaired.to_torch(feeds)
    assert_same(module(*(torch.tensor(feeds[name]) for name in repaired.input_names)), expected, tolerance)
    assert session.repairs == repaired.repairs
    return repaired.repairs


def check_both_ports(model, feeds, expected, folder, tolerance=2e-5):
    """The ported file in stock onnxruntime, and the PyTorch module."""
    repaired = loaded(model, folder)
    assert_same(stock(repaired.to_onnx(feeds), feeds), expected, tolerance)
    assert_same(repaired.to_torch(feeds)(*map(torch.tensor, feeds.values())), expected, tolerance)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)
