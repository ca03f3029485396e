"""Writes the tables of the frameworks' Python names, from the real frameworks.

    OPREGISTRY_ORACLES=DIR python tools/survey_frameworks

DIR is that of tests/differential. The catalog gets the operators that each name stands for. `compat` gets the
names in each module, the inputs and outputs of MXNet's symbols, and Caffe2's protobuf messages.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from ranking import entry_of

import opregistry
from opregistry import catalog

PACKAGE = Path(opregistry.__file__).parent
# A later release describes a name that several have.
PROBES = {"mxnet": ["mxnet"], "caffe2": ["caffe2"], "paddle": ["paddle/v1", "paddle/v3", "paddle/v2"]}
# No program imports from these.
INNER = re.compile(
    r".*\.(gen_\w+|\w*_doc|register|libpaddle|core_(no)?avx|proto\.\w+|\w*tests?)(\..*)?"
    r"|paddle\.(jit\.(sot|dy2static)|distributed\.\w+|(fluid\.)?incubate\.\w+|fluid\.contrib\.\w+)\..*"
    r"|mxnet\.(symbol|ndarray)\.numpy.*"
)


def ask(framework, environment, folder):
    """A folder that already holds the answer saves asking again."""
    answer = folder / (environment.replace("/", "_") + ".json")
    if not answer.exists():
        python = Path(os.environ["OPREGISTRY_ORACLES"], environment, "bin", "python")
        probe = Path(__file__).with_name(f"probe_{framework}.py")
        command = [python, "-B", probe, answer, PACKAGE / "catalog" / "data"]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": ""})
    return json.loads(answer.read_text())


def write(path, table):
    """An entry to a line."""
    lines = [f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in table.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def module_table(framework, answers):
    """Without the functions that MXNet generates for its operators, which the catalog knows."""
    merged = {}
    for answer in answers:
        for module, names in answer["modules"].items():
            if module.endswith("caffe2_pb2") or not INNER.fullmatch(module):
                merged.setdefault(module, set()).update(names)
    for module, names in merged.items():
        names -= {name for name in names if f"{module}.{name}" in merged}
        if match := re.fullmatch(r"mxnet\.(?:contrib\.)?(?:ndarray|symbol)(?:\.(\w+))?", module):
            prefixes = ("", f"_{match[1] or 'contrib'}_")
            names -= {
                name for name in names if any(catalog.find(framework, each + name) for each in prefixes)
            }
    return {module: " ".join(sorted(names)) for module, names in sorted(merged.items())}


def main(folder):
    for framework, environments in PROBES.items():
        answers = [ask(framework, environment, folder) for environment in environments]
        write(PACKAGE / "compat" / "data" / f"{framework}.json", module_table(framework, answers))
        for extra in {"ports", "messages"} & set(answers[0]):
            write(PACKAGE / "compat" / "data" / f"{framework}_{extra}.json", answers[0][extra])
        entries = {}
        for answer in answers:
            found = {name: entry_of(name, record) for name, record in answer["names"].items()}
            entries |= {name: entry for name, entry in found.items() if entry}
        write(
            PACKAGE / "catalog" / "data" / "source_names" / f"{framework}.json", dict(sorted(entries.items()))
        )
        print(f"{framework}: {len(entries)} names")


with tempfile.TemporaryDirectory() as temporary:
    main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
