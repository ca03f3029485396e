"""ATen nodes give what PyTorch's functions of the same name give."""

import numpy as np
import pytest
import torch

import opregistry
from support.onnx_files import assert_same, check_every_route, normal, one_node, parse, with_free_sizes

X = normal(2, 4, 5, 6)
C = normal(4)
GRID = normal(2, 3, 4, 2) * 0.8
ROWS, COLUMNS = np.array([[1, 0], [0, -1]]), np.array([3, 2])
BAGS = normal(7, 3), np.array([1, 2, 6, 2, 0]), np.array([0, 2, 2])

# Arrays are fed. Everything else is stored in the file, as the fallback stored it.
CALLS = [
    ("layer_norm", X, (5, 6), normal(5, 6), None, 1e-3, True),
    ("group_norm", X, 2, C, C, 1e-5, True),
    ("instance_norm", X, C, None, None, None, True, 0.1, 1e-5, False),
    ("instance_norm", X, None, C, C, C * C, False, 0.1, 1e-2, False),
    ("_weight_norm", X, normal(2, 1, 1, 1), 0),
    ("conv_tbc", normal(5, 2, 3), normal(2, 3, 4), C, 1),
    *((name, X) for name in ("gelu", "silu", "mish", "hardswish", "hardsigmoid", "contiguous")),
    *(("grid_sampler", X, GRID, mode, padding, padding == 1) for mode in range(3) for padding in range(3)),
    ("affine_grid_generator", normal(2, 2, 3), (2, 1, 4, 5), False),
    ("affine_grid_generator", normal(2, 3, 4), (2, 1, 2, 4, 5), True),
    ("adaptive_avg_pool2d", X, (2, 4)),
    ("upsample_nearest2d", X, (7, 4)),
    ("upsample_bilinear2d", X, (7, 9), True),
    ("upsample_bilinear2d", X, None, False, (2.0, 1.5)),
    ("upsample_bicubic2d", X, (7, 9), False),
    ("pixel_shuffle", X, 2),
    ("pixel_unshuffle", normal(1, 2, 4, 6), 2),
    *(("embedding_bag", *BAGS, False, mode, False) for mode in range(3)),
    ("embedding_bag", *BAGS[:2], np.array([0, 2, 5]), False, 0, False, normal(5), True, 2),
    ("where", X > 0, X, normal(6)),
    ("masked_fill", X, normal(6) > 0, 2.5),
    ("type_as", ROWS, X),
    ("expand_as", normal(6), X),
    ("_dim_arange", X, 2),
    ("triu", X, 1),
    ("tril", X, -1),
    ("flip", X, (0, -1)),
    ("roll", X, (7, -1), (2, 3)),
    ("roll", X, (3,)),
    ("unfold", X, 2, 3, 2),
    ("cumsum", X > 0, 1),
    ("cummax", X.round(), 3),
    ("cummin", np.float32([2, 1, 1, np.nan, 0]), 0),
    ("stack", [X, X], 1),
    ("index", X, [ROWS, COLUMNS]),
    ("index", X, [None, ROWS, COLUMNS]),
    ("index", X, [None, ROWS, None, COLUMNS]),
    ("index", X, [normal(2, 4) > 0]),
    ("index_put", X, [ROWS, COLUMNS], normal(6), True),
]


def as_torch(argument):
    if isinstance(argument, list):
        return [as_torch(item) for item in argument]
    return torch.tensor(argument) if isinstance(argument, np.ndarray) else argument


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_every_argument_as_an_input(call, tmp_path):
    name, *arguments = call
    expected = getattr(torch.ops.aten, name)(*map(as_torch, arguments))
    expected = expected[0] if name == "embedding_bag" else expected
    flat = [item for each in arguments for item in (each if isinstance(each, list) else [each])]
    inputs = [each if each is None or isinstance(each, np.ndarray) else [np.array(each)] for each in flat]
    outputs = len(expected) if isinstance(expected, tuple) else 1
    model, feeds = one_node("ATen", 11, inputs, outputs, "org.pytorch.aten", operator=name)
    if name not in ("embedding_bag", "layer_norm"):
        with_free_sizes(model)
    check_every_route(model, feeds, expected, tmp_path, tolerance=2e-5)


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
        ({"operator": "stft"}, "aten::stft: no such operator"),
        ({"operator": "cumsum", "dim": 0, "dtype": 3}, "argument dtype is not supported"),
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
