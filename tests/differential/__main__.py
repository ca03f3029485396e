"""Draws random calls of a framework's operators, and compares outputs and gradients with the real thing.

    OPREGISTRY_ORACLES=DIR python tests/differential mxnet Pooling '_npi_*' --trials 50

Gradients that the framework gives as NaN or infinite are not compared.
"""

# ruff: noqa: E402
import argparse
import os
import sys
import zlib
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

# This folder's subpackages are named like the frameworks, so its parent takes its place.
sys.path[0] = str(Path(__file__).resolve().parents[1])

import opregistry
from differential import protocol, recordings
from differential.draw import TABLE, Call, Draw, flat
from differential.edges import EDGES
from differential.old_apis import comparison
from differential.oracle import Oracle
from differential.routes import ROUTES
from differential.tables import load_tables


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("framework")
    parser.add_argument("patterns", nargs="*", help="operator names, with wildcards; by default all")
    parser.add_argument("--trials", type=int, default=10, help="calls for each operator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--via", nargs="+", choices=list(ROUTES), default=list(ROUTES))
    parser.add_argument(
        "--dtypes", nargs="+", default=[], help="convert each call's float32 inputs to these, in turn"
    )
    parser.add_argument(
        "--edges", nargs="+", choices=list(EDGES), default=[], help="spoil each call's inputs in these ways"
    )
    parser.add_argument("--verbose", action="store_true", help="show the oracle's refusals, and whole calls")
    parser.add_argument("--keep", action="store_true", help="add each operator's first mismatch to the tests")
    parser.add_argument(
        "--sample", action="store_true", help="record one call of each operator, or with --edges its refusals"
    )
    return parser.parse_args()


def start_oracles(framework):
    package = load_tables(framework)
    oracles = [Oracle(interpreter, f"{package.__name__}.worker") for interpreter in package.INTERPRETERS]
    if not any(oracle.is_installed for oracle in oracles):
        raise SystemExit(f"Set OPREGISTRY_ORACLES to the folder that holds {oracles[0].interpreter}.")
    return oracles


def drawn(name, seed, trial, dtypes=()):
    functions = TABLE[name]
    draw = Draw(name.partition("::")[2], [zlib.crc32(name.encode()), seed, trial])
    call = functions[trial % len(functions)](draw)
    call.op = name
    if dtypes and not call.convert(dtypes[(trial + trial // len(dtypes)) % len(dtypes)]):
        return None
    # Both sides then see the very same thing, as does a replay.
    return Call(**protocol.loads(protocol.dumps(vars(call))))


def mismatch(call, answer, routes):
    for route in routes:
        try:
            ROUTES[route](call, answer)
        except Exception as error:
            return f"{route}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return None


def described(call):
    inputs = ["None" if x is None else f"{x.dtype}{list(x.shape)}" for x in flat(call.inputs)]
    return f"{call.op}({', '.join([*inputs, *(f'{k}={v!r}' for k, v in call.attributes.items())])})"


def is_refused(call):
    try:
        opregistry.lookup(call.op)(*call.inputs, **call.attributes)
    except opregistry.Error:
        return True
    return False


def answers(name, oracles, arguments, tally):
    """Yields what was spoiled in a call, the call, and the oracle's answer."""
    for trial in range(arguments.trials):
        if (call := drawn(name, arguments.seed, trial, arguments.dtypes)) is None:
            continue
        options = {name: value for name, value in call.options.items() if name != "floats"}
        oracle = oracles[options.pop("interpreter", 0)]
        if not oracle.is_installed:
            tally[f"skipped for want of {oracle.interpreter}"] += 1
        elif not arguments.edges:
            yield "", call, oracle.ask(replace(call, options=options))
        elif "files" not in options:
            spoiled = [pair for kind in arguments.edges for pair in EDGES[kind](call.differentiating())]
            if spoiled and "refusal" not in oracle.ask(replace(call, options=options)):
                for edge, each in spoiled:
                    yield edge, each, oracle.ask(replace(each, options=options))


def check(name, oracles, arguments, tally):
    """Returns the calls that matched and those that did not, each with its answer."""
    good, bad, refusal = [], [], ""
    for edge, call, answer in answers(name, oracles, arguments, tally):
        if "refusal" not in answer:
            fault = mismatch(call, answer, arguments.via)
        elif edge and answer != protocol.CRASH:
            fault = (
                None if is_refused(call) else f"it runs, where the framework says: {answer['refusal'][:200]}"
            )
        else:
            refusal = answer["refusal"]
            tally["refused by the oracle"] += 1
            if arguments.verbose:
                print(f"refused {described(call)}\n    {refusal}")
            continue
        (bad if fault else good).append((call, answer))
        tally["mismatched" if fault else "matched"] += 1
        tally["with gradients"] += any(each is not None for each in answer.get("gradients") or ())
        if fault and (len(bad) == 1 or edge or arguments.verbose):
            print(f"MISMATCH {described(call)} {edge}\n    {fault}", flush=True)
            if arguments.verbose:
                print(f"    {protocol.dumps(call.inputs)}\n    {protocol.dumps(answer)}")
    if refusal and not (good or bad or arguments.dtypes or arguments.edges):
        tally["operators never run"] += 1
        print(f"NEVER RUN {name}: {refusal}", flush=True)
    return good, bad


def refusals(pairs):
    """The calls that both sides refused. The framework's own words are not kept."""
    return [(call, {"refusal": ""}) for call, answer in pairs if "refusal" in answer]


def richest(pairs):
    """A call that sets many attributes and has gradients, among those that are small."""

    def worth(pair):
        call, answer = pair
        size = len(protocol.dumps([call.inputs, answer]))
        return (
            300 < size < 4000,
            any(each is not None for each in answer["gradients"] or ()),
            len(call.attributes),
            -size,
        )

    return [max(pairs, key=worth)] if pairs else []


def main():
    arguments = parse_arguments()
    if arguments.framework == "old_apis":
        return comparison.main(arguments.patterns)
    if arguments.edges:
        os.environ[protocol.ISOLATE] = "1"
    oracles = start_oracles(arguments.framework)
    names = [
        name
        for name in TABLE
        if any(
            fnmatchcase(each, pattern)
            for pattern in arguments.patterns or ["*"]
            for each in (name, name.partition("::")[2])
        )
    ]
    tally, sample, kept = Counter(mismatched=0), [], []
    try:
        for name in names:
            good, bad = check(name, oracles, arguments, tally)
            sample += refusals(good) if arguments.edges else richest(good)
            kept += [pair for pair in bad if "refusal" not in pair[1]][:1]
    finally:
        for oracle in oracles:
            oracle.close()
    if arguments.keep and kept:
        path = recordings.path_of(arguments.framework, recordings.REGRESSIONS)
        recordings.write(path, [*recordings.read(path), *kept])
    if arguments.sample:
        path = recordings.path_of(
            arguments.framework, recordings.REFUSALS if arguments.edges else recordings.SAMPLE
        )
        recordings.write(
            path, [*(pair for pair in recordings.read(path) if pair[0].op not in names), *sample]
        )
    if not arguments.patterns:
        frameworks = sorted({name.partition("::")[0] for name in TABLE})
        operators = [op for framework in frameworks for op in opregistry.list_operators(framework)]
        undrawn = [op.name for op in operators if op.supported and op.qualified_name not in TABLE]
        print(f"Supported, with no table: {' '.join(undrawn) or 'none'}")
    print(f"{len(names)} operators; calls: {', '.join(f'{count} {what}' for what, count in tally.items())}")
    return int(not names or tally["mismatched"] + tally["operators never run"] > 0)


if __name__ == "__main__":
    sys.exit(main())
