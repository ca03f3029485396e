"""Calls with the oracle's answers, kept so that the ordinary tests can replay them without it."""

import gzip
from pathlib import Path

from differential import protocol
from differential.draw import Call

# A sample of every operator, the calls that once gave a mismatch, and bad inputs that the framework refused.
SAMPLE, REGRESSIONS, REFUSALS = "sample.jsonl.gz", "regressions.jsonl", "refusals.jsonl.gz"


def path_of(framework, name):
    return Path(__file__).parent / framework / name


def read(path):
    if not path.exists():
        return []
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [
        (Call(**each["call"]), each["answer"]) for each in map(protocol.loads, data.decode().splitlines())
    ]


def write(path, pairs):
    lines = {protocol.dumps({"call": vars(call), "answer": answer}): call.op for call, answer in pairs}
    data = "".join(line + "\n" for line in sorted(lines, key=lines.get)).encode()
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
