"""Gets both sides' answers, and tells where they differ."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from differential.old_apis import INTERPRETERS

HERE = Path(__file__).parent


def _answers(command, module):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "answers.json")
        done = subprocess.run([*command, HERE / "worker.py", module, output], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr.rpartition("CASE ")[2][:2000]
        return json.loads(output.read_text())


def ours(module):
    return _answers([sys.executable, "-m", "opregistry", "exec"], module)


def record(module):
    python = Path(os.environ.get("OPREGISTRY_ORACLES", ""), INTERPRETERS[module])
    answers = _answers([python, "-B"], module)
    # A message may hold a path or a time, so only its kind is kept.
    kept = {
        case: {"refusal": each["refusal"].partition(":")[0]} if "refusal" in each else each
        for case, each in answers.items()
    }
    (HERE / f"{module}.json.gz").write_bytes(gzip.compress(json.dumps(kept).encode(), mtime=0))
    return answers


def recorded(module):
    return json.loads(gzip.decompress((HERE / f"{module}.json.gz").read_bytes()))


def agree(got, wanted):
    """A case that the framework refuses must fail here too."""
    return "refusal" in got if "refusal" in wanted else _same(got, wanted)


def _same(got, wanted):
    if isinstance(wanted, dict):
        return (
            isinstance(got, dict)
            and got.keys() == wanted.keys()
            and all(_same(got[key], wanted[key]) for key in got)
        )
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(_same, got, wanted))
    if isinstance(wanted, float) and isinstance(got, float):
        return bool(np.isclose(got, wanted, rtol=1e-4, atol=1e-5, equal_nan=True))
    return got == wanted


def main(modules):
    """Records these modules of cases again, and compares. Returns the exit status."""
    mismatches = 0
    for module in modules or INTERPRETERS:
        theirs, mine = record(module), ours(module)
        for case, wanted in theirs.items():
            if not agree(mine[case], wanted):
                mismatches += 1
                print(f"MISMATCH {case}\n    real: {str(wanted)[:400]}\n    ours: {str(mine[case])[:400]}")
            elif "refusal" in wanted and not case.endswith("# refused"):
                print(f"refused by both: {case}\n    {wanted['refusal']}")
        print(f"{module}: {len(theirs)} cases")
    print(f"{mismatches} mismatched")
    return int(mismatches > 0)
