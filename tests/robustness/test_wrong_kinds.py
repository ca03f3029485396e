"""A field of the wrong kind is refused where it is read. Nothing catches a TypeError on the way."""

import copy
import json
from contextlib import suppress

import pytest

import opregistry
from differential import recordings
from opregistry.formats.caffe2.netdef import SCHEMA
from support import netdefs
from support.mxnet_files import Symbol


@pytest.mark.parametrize("name", ["If", "While", "ONNXWhile", "RecurrentNetwork", "Int8FCPackWeight"])
def test_each_argument_of_a_net(tmp_path, name):
    sample = recordings.read(recordings.path_of("caffe2", recordings.SAMPLE))
    [files] = (call.options["files"] for call, _ in sample if call.op == f"caffe2::{name}")
    nets = {file: SCHEMA.parse_text("NetDef", text, tmp_path) for file, text in files.items()}
    refusals = 0
    for argument in [each for net in nets.values() for op in net.op for each in op.arg]:
        original = copy.deepcopy(argument)
        for wrong in (-7, "x", [99], ["x"], netdefs.net()):
            argument.CopyFrom(netdefs.op("", "", "", key=wrong).arg[0])
            argument.name = original.name
            for file, net in nets.items():
                netdefs.write(tmp_path / file.removesuffix("txt"), net)
            try:
                opregistry.load(tmp_path)
            except opregistry.Error:
                refusals += 1
        argument.CopyFrom(original)
    assert refusals


def places(document):
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        yield document, key
        if isinstance(value, dict | list):
            yield from places(value)


def test_each_field_of_a_symbol(tmp_path):
    s = Symbol()
    document = s.document(s.op("Activation", s.var("data"), act_type="relu"))
    file = tmp_path / "model-symbol.json"
    for holder, key in list(places(document)):
        original = holder[key]
        for holder[key] in (None, -1, 1.5, "\ud800", [], [[]], {"a": 1}):
            file.write_text(json.dumps(document))
            with suppress(opregistry.Error):
                assert opregistry.load(file).output_names
        holder[key] = original
