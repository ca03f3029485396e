"""Runs a module of cases, under a real framework or under `opregistry exec`, and writes what each gave.

A case is a line of the module's CASES: statements, of which the last is the result.
"""

import ast
import importlib
import json
import os
import sys
import tempfile

import numpy as np


def plain(value):
    """As JSON. A tensor keeps its kind, dtype and shape."""
    for method in ("asnumpy", "numpy"):
        if hasattr(value, method):
            return {"tensor": plain(np.asarray(getattr(value, method)()))}
    if isinstance(value, (np.ndarray, np.generic)):
        flat = value.reshape(-1)
        values = [float("%.7g" % each) for each in flat] if value.dtype.kind == "f" else plain(flat.tolist())
        return {"dtype": value.dtype.name, "shape": list(value.shape), "values": values}
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    return value if isinstance(value, (bool, int, float, str, type(None))) else str(value)


def run(case, module):
    print("CASE", case, file=sys.stderr, flush=True)  # for when a framework crashes
    names = dict(vars(module), **module.fresh())
    *statements, last = ast.parse(case).body
    body = ast.parse("")
    body.body = statements
    try:
        exec(compile(body, "<case>", "exec"), names)
        return {"result": plain(eval(compile(ast.Expression(last.value), "<case>", "eval"), names))}
    except Exception as error:
        return {"refusal": type(error).__name__ + ": " + " ".join(str(error).split())[-200:]}


def main(name, output):
    module = importlib.import_module(name)
    cases = [line for line in module.CASES.splitlines() if line and line[0] != "#"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        answers = {case: run(case, module) for case in cases}
    with open(output, "w") as stream:
        json.dump(answers, stream)


if __name__ == "__main__":
    main(*sys.argv[1:])
