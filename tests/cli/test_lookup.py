import json

import pytest

import opregistry
from support.command_line import command


def test_lookup_shows_the_whole_entry():
    shown = command("lookup", "paddle::kldiv_loss").out
    op = opregistry.lookup("paddle::kldiv_loss")
    for text in ("core kernel", "reduction: str", "= 'mean'", op.quirk, "cpu", "bfloat16", op.onnx, op.torch):
        assert text in shown


def test_a_name_of_several_frameworks_shows_them_all():
    lines = command("lookup", "Concat").out.splitlines()
    assert {"caffe2::Concat", "mxnet::Concat"} <= set(lines)


def test_an_alias_leads_to_its_operator():
    [record] = json.loads(command("lookup", "BCECriterion", "--json").out)
    assert (record["framework"], record["name"], record["supported"]) == (
        "thnn",
        "binary_cross_entropy",
        True,
    )
    assert record["attributes"]["size_average"]["default"] is True


def test_an_unsupported_operator_says_why():
    shown = command("lookup", "caffe2::CreateCommonWorld").out
    assert "left out: " in shown or "not supported: " in shown


def test_a_misspelling_is_a_usage_error_with_suggestions():
    assert "Did you mean mxnet::Convolution" in command("lookup", "Convolutoin", status=2).err


def test_list_names_every_operator_of_a_framework():
    listed = {line.split()[0] for line in command("list", "--framework", "mxnet").out.splitlines()[1:-1]}
    assert listed == {op.qualified_name for op in opregistry.list_operators("mxnet")}


def test_list_gives_strict_json():
    records = json.loads(command("list", "--supported", "--json").out, parse_constant=pytest.fail)
    assert len(records) == sum(op.supported for op in opregistry.list_operators())


def test_list_refuses_an_unknown_framework():
    assert "caffe2" in command("list", "--framework", "theano", status=2).err
