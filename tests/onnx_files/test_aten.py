"""ATen nodes give what PyTorch's functions of the same name give."""

import numpy as np
import onnx
import pytest
import torch

import opregistry
from onnx_files.aten_calls import BAGS, CALLS, GRID, C, D, M, N, X
from opregistry.graph.lowering import lowering_of
from support.onnx_files import (
    assert_same,
    check_both_ports,
    check_every_route,
    loaded,
    normal,
    one_node,
    parse,
    with_free_sizes,
)

# Their other outputs are not supported.
FIRST_OUTPUT_ONLY = ("embedding_bag", "adaptive_max_pool")
# Their results' ranks, or their numbers of steps, depend on sizes.
NEED_SIZES = ("embedding_bag", "layer_norm", "squeeze", "cat", "cross", "linalg_solve")
# test_aten_spectra.py has them.
TESTED_ELSEWHERE = ("fft", "ifft", "rfft", "irfft", "istft", "svd", "linalg_svd", "linalg_eigh")
KEYWORDS = {
    "dtype": {4: torch.int64, 7: torch.float64},
    "layout": {0: torch.strided},
    "device": {"cpu": torch.device("cpu")},
}


def as_torch(argument, name=""):
    if isinstance(argument, list):
        return [as_torch(item) for item in argument]
    if isinstance(argument, np.ndarray):
        return torch.tensor(argument)
    return KEYWORDS[name].get(argument, argument) if name in KEYWORDS else argument


def in_pytorch(name, arguments):
    """A file lists keyword arguments by position, so each overload is tried, those of this length first."""
    packet = getattr(torch.ops.aten, name)
    overloads = [getattr(packet, each) for each in packet.overloads()]
    for overload in sorted(overloads, key=lambda each: len(each._schema.arguments) != len(arguments)):
        formals = overload._schema.arguments
        if len(formals) < len(arguments) or any(each.is_out for each in formals):
            continue
        given = [
            (formal, as_torch(each, formal.name)) for formal, each in zip(formals, arguments, strict=False)
        ]
        positional = [each for formal, each in given if not formal.kwarg_only]
        try:
            return overload(*positional, **{formal.name: each for formal, each in given if formal.kwarg_only})
        except RuntimeError:
            continue
    raise AssertionError(f"no overload of {name} takes these arguments")


def as_file(name, arguments, outputs=1, version="2.13"):
    """As the exporter writes a call: a list is packed by a node, and a string is an untyped Constant."""
    flat = [item for each in arguments for item in (each if isinstance(each, list) else [each])]
    flat = [None if isinstance(each, str) else each for each in flat]
    inputs = [each if each is None or isinstance(each, np.ndarray) else [np.array(each)] for each in flat]
    model, feeds = one_node("ATen", 11, inputs, outputs, "org.pytorch.aten", operator=name)
    model.producer_name, model.producer_version = "pytorch", version
    call = model.graph.node.pop()
    names = iter(list(call.input))
    call.ClearField("input")
    for index, each in enumerate(arguments):
        own = [next(names) for _ in (each if isinstance(each, list) else [each])]
        call.input.append(f"a{index}" if isinstance(each, list | str) else own[0])
        if isinstance(each, list):
            model.graph.node.append(onnx.helper.make_node("SequenceConstruct", own, [f"a{index}"]))
        elif isinstance(each, str):
            model.graph.node.append(onnx.helper.make_node("Constant", [], [f"a{index}"], value=each))
    model.graph.node.append(call)
    return model, feeds


def as_real(name, arguments):
    model, feeds = as_file(name, arguments)
    model.graph.node[-1].output[0] = "complex"
    model.graph.node.append(
        onnx.helper.make_node("view_as_real", ["complex"], ["y0"], domain="org.pytorch.aten")
    )
    return with_free_sizes(model), feeds


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_every_argument_as_an_input(call, tmp_path):
    name, *arguments = call
    expected = in_pytorch(name, arguments)
    expected = expected[0] if name.startswith(FIRST_OUTPUT_ONLY) else expected
    if torch.is_tensor(expected) and expected.is_complex():
        check_both_ports(*as_real(name, arguments), torch.view_as_real(expected.resolve_conj()), tmp_path)
        return
    expected = np.float32(expected) if isinstance(expected, float) else expected
    model, feeds = as_file(name, arguments, len(expected) if isinstance(expected, tuple | list) else 1)
    check_both_ports(model if name in NEED_SIZES else with_free_sizes(model), feeds, expected, tmp_path)


def test_every_lowering_has_a_call():
    def function(name):
        return lowering_of(opregistry.catalog.find("aten", name)).function

    called = {function(name) for name, *_ in CALLS}
    called |= set(map(function, TESTED_ELSEWHERE))
    # PyTorch calls the 2-D function for this one.
    names = {entry.name for entry in opregistry.catalog.entries("aten")} - {"max_unpool1d"}
    assert not {name for name in names if function(name) not in called}


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("div", "1.5", np.trunc(N / D).astype(int)),
        ("floor_divide", "1.8", np.trunc(N / D).astype(int)),
        ("div", "1.8", np.float32(N / D)),
    ],
)
def test_division_is_that_of_the_exporters_release(name, version, expected, tmp_path):
    check_every_route(*as_file(name, [N, D], version=version), expected, tmp_path)


@pytest.mark.parametrize("form", ['value = "tanh"', 'value_string = "tanh"', 'value = string {"tanh"}'])
def test_a_string_is_never_dropped(form, tmp_path):
    def model(operator):
        nodes = f'how = Constant <{form}> () y = ATen <operator = "{operator}"> (x, how)'
        return parse(f"g (float[3, 4] x) => (float[3, 4] y) {{ {nodes} }}", 12)

    expected = torch.nn.functional.gelu(torch.tensor(M * 3), approximate="tanh")
    check_every_route(model("gelu"), {"x": M * 3}, expected, tmp_path, tolerance=2e-6)
    for operator in ("relu", "triu", "leaky_relu"):
        with pytest.raises(opregistry.Error, match=r"2 inputs|tanh"):
            opregistry.InferenceSession(model(operator).SerializeToString())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("embedding", M, np.array([-1])), "out of range"),
        (("inverse", np.ones((2, 2), np.float32)), "singular"),
        (("binary_cross_entropy", M, M, None, 0), "between 0 and 1"),
        (("huber_loss", M, M, 0, 0.0), "delta must be positive"),
        (("matrix_power", M, 0), "square"),
        (("dropout", M, 0.5, True), "random"),
    ],
)
def test_where_pytorch_gives_no_one_answer(call, message, tmp_path):
    model, feeds = as_file(call[0], call[1:])
    with pytest.raises(opregistry.Error, match=message):
        loaded(model, tmp_path).run(feeds)


def test_part_of_a_list_of_results(tmp_path):
    model = parse(
        """g (float[2, 6] x) => (float[2, 2] y) {
            two = Constant <value = int64 {2}> ()
            one = Constant <value = int64 {1}> ()
            parts = ATen <operator = "split"> (x, two, one)
            y = SequenceAt (parts, one)
        }""",
        11,
    )
    x = normal(2, 6)
    check_every_route(model, {"x": x}, x[:, 2:4], tmp_path)


def test_arguments_as_attributes(tmp_path):
    model, feeds = one_node(
        "ATen", 9, [X, [C], [C]], operator="group_norm", num_groups=2, eps=0.1, cudnn_enabled=1
    )
    expected = torch.group_norm(torch.tensor(X), 2, torch.tensor(C), torch.tensor(C), 0.1)
    assert check_every_route(model, feeds, expected, tmp_path) == ["ATen: runs as aten::group_norm (1 node)."]


def test_a_function_as_the_nodes_type(tmp_path):
    flags = [[np.array(each)] for each in (True, 0.1, 1e-5, True)]
    model, feeds = one_node(
        "instance_norm", 11, [X, None, None, None, None, *flags], domain="org.pytorch.aten"
    )
    check_every_route(model, feeds, torch.nn.functional.instance_norm(torch.tensor(X)), tmp_path)


def test_align_corners_was_once_always_on(tmp_path):
    model, feeds = one_node("ATen", 9, [X, GRID, [np.array(0)], [np.array(0)]], operator="grid_sampler")
    check_every_route(
        model, feeds, torch.grid_sampler(torch.tensor(X), torch.tensor(GRID), 0, 0, True), tmp_path
    )


def test_the_nodes_that_pack_and_unpack_arguments(tmp_path):
    model = parse(
        """g (float[2, 6] x) => (float[2, 2, 3] y) {
            three = Constant <value = int64 {3}> ()
            one = Constant <value = int64 {1}> ()
            device = Constant <value = "cpu"> ()
            parts = ATen <operator = "split"> (x, three, one)
            a, b = ListUnpack (parts)
            swapped = org.pytorch.prim.ListConstruct (b, a)
            y = ATen <operator = "stack"> (swapped, one)
        }""",
        9,
    )
    x = normal(2, 6)
    check_every_route(model, {"x": x}, x.reshape(2, 2, 3)[:, ::-1], tmp_path)


def test_a_direct_call():
    assert_same(opregistry.lookup("aten::roll")(C, shifts=[1], dims=[0]), np.roll(C, 1))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"operator": "linalg_eig"}, "aten::linalg_eig: no such operator"),
        ({"operator": "cumsum", "dim": 0, "out": 3}, "argument out is not supported"),
        ({"operator": "cumsum"}, "attribute dim is required"),
    ],
)
def test_refusals(attributes, message):
    model, _ = one_node("ATen", 9, [X], **attributes)
    with pytest.raises(opregistry.Error, match=message):
        opregistry.InferenceSession(model.SerializeToString())


def test_an_output_that_is_not_supported_is_refused_when_it_is_read():
    model, _ = one_node("ATen", 9, BAGS, 2, operator="embedding_bag", mode=0)
    with pytest.raises(opregistry.UnsupportedError, match="output 1 is used"):
        opregistry.InferenceSession(model.SerializeToString())
    del model.graph.output[1]
    assert opregistry.InferenceSession(model.SerializeToString()).repairs


def test_pytorch_1_0_lists_a_recurrent_layers_weights_among_its_inputs(tmp_path):
    [(name, *arguments)] = [call for call in CALLS if call[0] == "lstm"]
    flat = [item for each in arguments for item in (each if isinstance(each, list) else [each])]
    check_both_ports(*as_file(name, flat, 3, version="0.4"), in_pytorch(name, arguments), tmp_path)


def test_a_missing_member_of_a_list():
    for model, _ in (
        as_file("cat", [[M, None], 0]),
        one_node("MMCVMultiLevelRotatedRoiAlign", 11, [M, None, X]),
    ):
        with pytest.raises(opregistry.Error, match=r"cannot be|is missing"):
            opregistry.InferenceSession(model.SerializeToString())


def test_pytorch_1_8_assigns_to_a_selected_row(tmp_path):
    expected, indices = X.copy(), [np.array([[0], [1]]), np.array([[2]])]
    expected[:, 2] = X[:, 0]
    check_both_ports(*as_file("index_put", [X, indices, X[:, 0], False], version="1.8"), expected, tmp_path)


def test_erfc_keeps_its_digits_in_the_tail():
    model, feeds = as_file("erfc", [x := np.float32([1.9, 2.1, 4, 8])])
    [found] = opregistry.InferenceSession(model.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(found, torch.erfc(torch.tensor(x)), rtol=1e-4)
