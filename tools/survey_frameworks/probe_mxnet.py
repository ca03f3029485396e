"""Asks MXNet for its modules, the inputs and outputs of its symbols, and what its Python names call."""

import ast
import inspect
import itertools
import json
import sys

import mxnet as mx
from introspection import answer, dotted, public_names, references, signature_of

EXAMPLES = {"int": 2, "float": 1.0, "bool": False, "int[]": (2, 2), "float[]": (1.0, 1.0)}
PREFIXES = {"contrib": "_contrib_", "linalg": "_linalg_", "image": "_image_", "npx": "_npx_"}
PREFIXES.update({"_npi": "_npi_", "_api_internal": "_npi_", "np": "_npi_", "_mx_np_op": "_np_"})
BLOCKS = "nn rnn loss contrib.nn contrib.cnn contrib.rnn data.vision.transforms"
WRAPPERS = (
    "ndarray ndarray.contrib ndarray.random ndarray.sparse numpy numpy.linalg numpy.random image random"
)


def atomic(op, attributes):
    """The inputs that a symbol makes for itself, those of them that are auxiliary states, and its outputs."""
    keys, values = list(attributes), [str(each) for each in attributes.values()]
    handle = mx.base.OpHandle()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(mx.base.c_str(op), mx.base.ctypes.byref(handle)))
    made = mx.symbol._internal._symbol_creator(handle.value, (), {}, keys, values, "n", False, False)
    lists = [made.list_inputs(), made.list_auxiliary_states(), made.list_outputs()]
    return "|".join(" ".join(name[2:] for name in names) for names in lists)


def ports_of(op, record):
    """For each setting of the attributes that change them. None if they are what the schema implies."""
    specs = record.get("attributes", {})
    options = {
        name: spec.get("choices") or [False, True]
        for name, spec in specs.items()
        if spec.get("choices") or spec.get("type") == "bool"
    }
    base = {
        name: options[name][0] if name in options else EXAMPLES.get(spec.get("type"), 2)
        for name, spec in specs.items()
        if spec.get("required")
    }

    def ask(**changes):
        try:
            return atomic(op, dict(base, **changes))
        except mx.MXNetError:
            return None

    usual = ask()
    keys = [name for name in options if {ask(**{name: each}) for each in options[name]} - {usual, None}]
    if usual is None or (not keys and usual == " ".join(record.get("inputs", ())) + "||output"):
        return None
    settings = itertools.product(*(options[name] for name in keys))
    cases = {" ".join(map(str, each)): ask(**dict(zip(keys, each))) for each in settings}
    defaults = {name: str(specs[name].get("default")) for name in keys}
    return {"keys": defaults, "cases": {key: ports for key, ports in cases.items() if ports}}


def called(functions):
    for function in functions:
        for depth, node in references(function, "mxnet"):
            if isinstance(node, str):
                yield "mxnet", node, depth
            elif isinstance(node, ast.Name) and node.id.endswith("_update"):
                yield "mxnet", node.id, depth
            elif isinstance(node, ast.Attribute):
                *owners, name = dotted(node).split(".")
                if owners and owners[-1] in (*PREFIXES, "F", "nd", "op", "ndarray", "_internal"):
                    yield "mxnet", PREFIXES.get(owners[-1], "") + name, depth


def traced(block_class, number):
    """The nodes of a block that is given this number for all that has no default."""
    parameters = inspect.signature(block_class).parameters.values()
    required = [
        each for each in parameters if each.default is each.empty and each.kind == each.POSITIONAL_OR_KEYWORD
    ]
    given = [["relu", "tanh"][number % 2] if each.name == "activation" else number for each in required]
    for count in (1, 2, 3):
        try:
            result = block_class(*given)(*[mx.sym.var("x")] * count)
            return [node for node in json.loads(result.tojson())["nodes"] if node["op"] != "null"]
        except Exception:  # it takes other arguments
            continue
    return []


def block(block_class):
    first, second = traced(block_class, 2), traced(block_class, 3)
    if not first or len(first) != len(second):
        methods = [each for cls in block_class.__mro__[:3] for each in vars(cls).values()]
        own = [each for each in methods if inspect.isfunction(each) and "forward" in each.__name__]
        return {"calls": list(called(own))}
    defaults = {}
    for one, other in zip(first, second):
        same = {key: text for key, text in one.get("attrs", {}).items() if other["attrs"].get(key) == text}
        defaults.setdefault(one["op"], same)
    return {"calls": [("mxnet", node["op"], 0) for node in first], "settings": defaults}


def source_names():
    for path in ["gluon." + each for each in BLOCKS.split()] + WRAPPERS.split() + ["optimizer"]:
        module = __import__("mxnet." + path, fromlist=["*"])
        for name in dir(module):
            value = getattr(module, name)
            if name.startswith("_") or not (getattr(value, "__module__", None) or "").startswith("mxnet"):
                continue
            if inspect.isclass(value) and issubclass(value, mx.gluon.Block):
                if name.endswith(("Block", "Sequential", "Lambda", "Compose")) or name == "Loss":
                    continue
                record = block(value)
            elif inspect.isclass(value) and path == "optimizer":
                record = {
                    "calls": list(
                        called(
                            each for key, each in vars(value).items() if "update" in key and callable(each)
                        )
                    )
                }
            elif (
                inspect.isfunction(value)
                and path in WRAPPERS.split()
                and "gen_" not in inspect.getfile(value)
            ):
                record = {"calls": list(called([value]))}
            else:
                continue
            yield "mxnet." + path + "." + name, dict(record, signature=signature_of(value)[0])


with open(sys.argv[2] + "/mxnet.json") as stream:
    SCHEMAS = json.load(stream)
PORTS = {
    op: ports_of(op, record)
    for op, record in SCHEMAS.items()
    if not op.startswith(("_backward", "_np", "_sg_")) and "backward" not in op
    if not any("[" in name or "*" in name for name in record.get("inputs", ()))
    if not {"num_outputs", "num_args", "indices"} & set(record.get("attributes", ()))
}
answer(
    modules=public_names("mxnet", 5),
    ports={op: ports for op, ports in PORTS.items() if ports},
    names=dict(source_names()),
)
