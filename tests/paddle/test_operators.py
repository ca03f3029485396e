"""The catalog's two Paddle tables, and what differs between the spellings of one operator."""

import numpy as np
import pytest
import torch

import opregistry
from opregistry import catalog
from opregistry.catalog.sources import legacy_record
from opregistry.graph.lowering import lowering_of

# The readers give these operators other attributes than their files do.
CONTROL = {"while", "conditional_block", "conditional_block_infer", "recurrent"}


def test_every_operator_is_supported_or_says_why_not():
    entries = catalog.entries("paddle")
    assert {entry.framework for entry in entries} == {"paddle", "paddle.fluid"}
    assert [entry.qualified_name for entry in entries if not entry.supported and not entry.why_left_out] == []


def test_every_legacy_attribute_and_required_input_has_a_place():
    unplaced = []
    for entry in catalog.entries("paddle"):
        if entry.lowering_module and entry.name not in CONTROL:
            lowering, record = lowering_of(entry), legacy_record(entry.framework, entry.name)
            defaults = {name: each.get("default") for name, each in record.get("attributes", {}).items()}
            names = set(lowering.relevant(defaults)) - set(lowering.signature.attributes)
            # PIR's table does not say which inputs are optional.
            if entry.framework != "paddle" and (spelling := getattr(lowering.function, "spelling", None)):
                required = {name.rstrip("*") for name in record.get("inputs", ()) if "?" not in name}
                names |= {slot.name for slot in spelling.slots if slot.parameter is None} & required
            unplaced += [f"{entry.qualified_name}.{name}" for name in sorted(names)]
    assert unplaced == []


def test_a_full_reduction_has_one_axis_before_paddle_2_5():
    total = opregistry.lookup("paddle.fluid::reduce_sum")
    shapes = [
        total(np.ones((2, 3), "float32"), reduce_all=True, era=era).shape for era in ("1.8", "2.4", "2.6")
    ]
    assert shapes == [(1,), (1,), ()]


def test_one_name_is_two_operators():
    x = np.float32([[1, 2], [3, 4]])
    np.testing.assert_array_equal(opregistry.lookup("paddle::sum")(x, [1]), [3, 7])
    np.testing.assert_array_equal(opregistry.lookup("paddle.fluid::sum")([x, x]), 2 * x)


def test_a_list_may_be_spelled_out_and_a_constant_operand_be_a_keyword():
    concat, x = opregistry.lookup("pd_op.concat"), np.ones((1, 2), "float32")
    assert concat([x, x], 1).shape == concat(x, x, axis=1).shape == (1, 4)


def test_a_shape_input_beats_the_attribute():
    reshape = opregistry.lookup("paddle.fluid::reshape2")
    assert reshape(np.ones(6, "float32"), np.int32([3, 2]), shape=[2, 3]).shape == (3, 2)


@pytest.mark.parametrize(
    ("name", "attributes", "words"),
    [
        ("dropout", {}, "is_test is off"),
        ("relu", {"fuse_activation": "relu6"}, "fuse_activation"),
        ("sequence_pool", {}, "no LoD"),
        ("sequence_pool", {"lod": [5]}, "do not add up"),
    ],
)
def test_what_cannot_be_right_is_refused(name, attributes, words):
    with pytest.raises(opregistry.Error, match=words):
        opregistry.lookup(f"paddle.fluid::{name}")(np.ones((2, 2), "float32"), **attributes)


TABLE, MINUS_ONE = np.float32([[0.25, 0.75], [0.5, 0.5]]), np.int64([[0], [-1]])


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("lookup_table", [TABLE, MINUS_ONE], {}),
        ("lookup_table_v2", [MINUS_ONE, TABLE], {"padding_idx": 0}),
        ("gather", [TABLE, MINUS_ONE], {}),
        ("gather_nd", [TABLE, MINUS_ONE], {}),
        ("index_sample", [TABLE, MINUS_ONE], {"era": "3"}),
        ("scatter", [TABLE, MINUS_ONE, TABLE], {}),
        ("scatter_nd_add", [TABLE, np.int64([[0, 2]]), TABLE[0, :1]], {"era": "3"}),
        ("one_hot", [MINUS_ONE], {"depth": 2}),
        ("cross_entropy", [TABLE, MINUS_ONE], {}),
        ("softmax_with_cross_entropy", [TABLE, MINUS_ONE], {}),
        ("nll_loss", [TABLE, MINUS_ONE[:, 0]], {}),
        ("bincount", [MINUS_ONE[:, 0]], {}),
        ("segment_pool", [TABLE, np.int64([1, 0])], {}),
        ("sequence_unpad", [TABLE, np.int64([3, 1])], {}),
        ("sequence_pad", [TABLE, TABLE[0]], {"lod": [2], "padded_length": 1}),
        ("sequence_slice", [TABLE, np.int64([0, 0]), np.int64([2, 1])], {"lod": [1, 1]}),
        ("elementwise_floordiv", [MINUS_ONE, MINUS_ONE], {}),
    ],
)
@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_where_paddle_stops_at_an_id_or_a_length_there_is_no_result(name, inputs, attributes, convert):
    with pytest.raises(opregistry.Error, match=r"out of range|negative|outside|divided by 0"):
        opregistry.lookup(f"paddle.fluid::{name}")(*map(convert, inputs), **attributes)


def test_an_id_that_is_set_aside_may_be_negative():
    lookup = opregistry.lookup
    assert lookup("paddle.fluid::cross_entropy")(TABLE, MINUS_ONE, ignore_index=-1)[1] == 0
    assert lookup("paddle.fluid::one_hot")(MINUS_ONE, depth=2, allow_out_of_range=True).tolist() == [
        [1, 0],
        [0, 0],
    ]
    assert lookup("paddle::gather")(TABLE, MINUS_ONE, 0).tolist() == TABLE.tolist()


def test_the_least_integer_over_minus_one_wraps_round():
    assert opregistry.lookup("paddle::floor_divide")(np.int64([-(2**63)]), np.int64([-1])) == -(2**63)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_put_along_axis_keeps_an_extremum(reduce, include_self):
    x, index, values = (
        torch.arange(9).reshape(3, 3),
        torch.tensor([[0, 0], [2, 1]]),
        torch.tensor([[7, -2], [4, 9]]),
    )
    arrays, rules = (
        (x.numpy(), index.numpy(), values.numpy()),
        {"reduce": reduce, "include_self": include_self},
    )
    result = opregistry.lookup("paddle::put_along_axis")(*arrays, axis=1, **rules)
    np.testing.assert_array_equal(result, x.scatter_reduce(1, index, values, **rules))


def zeros(*shape):
    return np.zeros(shape, "float32")


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("unique", [zeros(3, 0)], {"axis": [0]}),
        ("conv3d_transpose", [zeros(1, 1, 0, 3, 3), zeros(1, 1, 3, 3, 3)], {}),
        ("rnn", [zeros(0, 2, 3), [zeros(1, 2, 2)], [zeros(6, 3), zeros(6, 2)]], {"mode": "GRU"}),
    ],
)
def test_an_empty_input_on_which_onnxruntime_would_crash_is_refused(name, inputs, attributes):
    with pytest.raises(opregistry.Error, match=r"no elements|size of 0|no steps"):
        opregistry.lookup(f"paddle::{name}")(*inputs, **attributes)


def test_a_nan_stays():
    x = np.float32([1, np.nan, 3])
    np.testing.assert_equal(opregistry.lookup("paddle::cummax")(x), ([1, np.nan, np.nan], [0, 1, 1]))
    np.testing.assert_equal(opregistry.lookup("paddle::thresholded_relu")(x, threshold=2.0), [0, np.nan, 3])


def test_a_larger_polygon_that_crosses_itself_is_refused():
    star = np.float32([[np.cos(3 * k * np.pi / 4), np.sin(3 * k * np.pi / 4)] for k in range(8)])
    rules = {"score_threshold": 0.0, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    with pytest.raises(opregistry.Error, match="crosses itself"):
        opregistry.lookup("paddle.fluid::multiclass_nms")(
            star.reshape(1, 1, 16), np.float32([[[1]]]), **rules
        )


def test_a_computed_size_may_be_a_code():
    x = np.ones((2, 6), "float32")
    assert opregistry.lookup("paddle::reshape")(x, np.int64([0, 3, -1])).shape == (2, 3, 2)
    assert opregistry.lookup("paddle::reshape")(x[:, :0], np.int64([0, 3])).shape == (0, 3)


@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize(
    ("era", "end", "expected"),
    [
        ("1.8", -9, [2, 1, 0]),
        ("2.4", -5, [2, 1]),
        ("2.6", -9, [2, 1]),
        ("2.6", -3, [2]),
        ("2.6", -1, [2, 1, 0]),
        ("3", -1, []),
        ("3", -(2**31), [2, 1, 0]),
        ("3", 2**31 - 1, []),
    ],
)
def test_where_a_backward_slice_ends(era, end, expected, is_computed):
    strided_slice, x = opregistry.lookup("paddle.fluid::strided_slice"), np.arange(4, dtype="float32")
    operands, ends = ([None, None, np.int32([end])], []) if is_computed else ([], [end])
    result = strided_slice(x, *operands, axes=[0], starts=[2], ends=ends, strides=[-1], era=era)
    assert result.tolist() == expected


@pytest.mark.parametrize(
    ("era", "start", "end", "expected"),
    [("2.6", 2, -1, [1, 1, 1, 0]), ("3", 2, -1, [0, 0, 0, 0]), ("3", -5, -9, [0, 0, 0, 0])],
)
def test_what_a_backward_assignment_covers(era, start, end, expected):
    set_value, x = opregistry.lookup("paddle.fluid::set_value"), np.zeros(4, "float32")
    result = set_value(x, axes=[0], starts=[start], ends=[end], steps=[-1], values=[1.0], shape=[1], era=era)
    assert result.tolist() == expected


def test_a_strided_slice_that_drops_every_axis_has_one_left():
    strided_slice, x = opregistry.lookup("paddle.fluid::strided_slice"), np.arange(4, dtype="float32")
    assert strided_slice(x, axes=[0], starts=[2], ends=[3], strides=[1], decrease_axis=[0]).tolist() == [2]


def in_2_4(name, *inputs, **attributes):
    return opregistry.lookup(f"paddle.fluid::{name}")(*inputs, era="2.4", **attributes)


def test_paddle_2_4_swaps_a_power_whose_base_has_the_lower_rank():
    assert in_2_4("elementwise_pow", np.float32([2]), np.float32([[3, 5]])).tolist() == [[9, 25]]


def test_paddle_2_4_sums_int32_in_int64():
    assert in_2_4("reduce_sum", np.int32([2**31 - 1, 1])).tolist() == [2**31]


def test_where_paddle_2_4_has_0_d_tensors():
    x = np.float32([1, 3, 2])
    assert in_2_4("arg_max", x, axis=0).shape == in_2_4("kthvalue", x, k=2)[0].shape == ()
    assert in_2_4("arg_max", x[None], axis=0, flatten=True, keepdims=True).shape == (1,)
    assert in_2_4("gather_nd", x, np.int64([1])).shape == ()
    assert in_2_4("exp", np.array(1, "float32")).shape == ()
    assert in_2_4("slogdeterminant", np.diag(x)).shape == (2, 1)


@pytest.mark.parametrize(("overwrite", "expected"), [(True, [0, 5]), (False, [0, 8])])
def test_paddle_2_4_overwrites_the_gradient_of_a_repeated_index(overwrite, expected):
    x = torch.ones(2, requires_grad=True)
    in_2_4("gather", x, torch.tensor([1, 1]), overwrite=overwrite).backward(torch.tensor([3.0, 5.0]))
    assert x.grad.tolist() == expected


def test_paddle_2_4_sums_the_gradient_of_a_repeated_index_along_a_later_axis():
    x = torch.ones(1, 2, requires_grad=True)
    in_2_4("gather", x, torch.tensor([1, 1]), axis=1, overwrite=True).backward(torch.tensor([[3.0, 5.0]]))
    assert x.grad.tolist() == [[0, 8]]
