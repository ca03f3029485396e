"""Calls every core kernel, and its gradient's, with wild values, shapes, dtypes and attributes.

Usage: PYTHONPATH=tests python -m fuzz.kernels [--cuda] TRIALS [PATTERN ...]

A result or an opregistry.Error is fine. Run it on a build with sanitizers, where a bad read is a crash.
With --cuda, run it under compute-sanitizer and with PYTORCH_NO_CUDA_MEMORY_CACHING=1.
"""

import argparse
import mmap
import os
import signal
import struct
import sys
from contextlib import suppress
from fnmatch import fnmatchcase

import numpy as np
import torch

import opregistry
from differential.draw import Call, Draw
from opregistry.backends.torch.ops.kernel import DTYPES
from opregistry.core import arrays
from support.core_calls import DRAWS, drawn_call, kernel_of

FLOATS = (np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 1e19, 1e6, -1e6, -1.0, 0.0, 1e-40)
INTEGERS = (-1, 0, 1, 2, 7, -2, 1000, 2**16, 2**31 - 1, -(2**31), 2**32 + 1, 2**62, -(2**63))
LARGEST_ALLOCATION = 1 << 24
CPU_SECONDS = 20
_CODES = {dtype: code for code, dtype in arrays.DTYPES.items()}


class TooLarge(Exception):
    pass


def gradient_calls(forward):
    """What autograd asks of the core after this call."""
    calls, op = [], kernel_of(forward.op)
    with suppress(opregistry.Error):
        outputs = arrays.run(op, dense(forward.inputs), forward.attributes)
        named = {f"in:{index}": x for index, x in enumerate(forward.inputs)}
        for index, y in enumerate(outputs):
            named |= {f"out:{index}": y, f"gout:{index}": None if y is None else np.ones_like(y)}
        ports = range(max(len(forward.inputs), len(op.schema.inputs)))
        wanted = [(x := named.get(f"in:{index}")) is not None and x.dtype.kind == "f" for index in ports]
        for name, reads, writes, bound in op.gradient_steps(forward.attributes, wanted, len(outputs)):
            calls.append(step := Call(list(map(named.get, reads)), bound, [], op=f"{op.framework}::{name}"))
            named.update(zip(writes, arrays.run(kernel_of(step.op), dense(step.inputs), bound), strict=False))
    return calls


def dense(inputs):
    return [x if x is None else np.array(x, order="C") for x in inputs]


def wild_values(d, array):
    array, options = array.copy(), FLOATS if array.dtype.kind == "f" else INTEGERS
    for _ in range(d.int(1, 3)):
        array[d.rng.random(array.shape) < d.choice(0.05, 0.3, 1)] = np.array(d.choice(*options)).astype(
            array.dtype
        )
    return array


def wild_shape(d, array):
    shape = list(array.shape)
    if shape and d.flag(0.8):
        axis = d.int(0, len(shape) - 1)
        shape[axis] = max(d.choice(0, 0, 1, shape[axis] - 1, shape[axis] + 1, 2 * shape[axis]), 0)
    else:
        shape = d.choice(shape[1:], shape[:-1], [1, *shape], [*shape, 1], [])
    return np.resize(array, shape)


def wild_attribute(d, spec, value):
    pick = lambda: d.choice(*(FLOATS if spec.type.startswith("float") else INTEGERS))  # noqa: E731
    if spec.choices or spec.type in ("bool", "str"):
        return d.choice(*(spec.choices or (False, True)))
    if not spec.type.endswith("[]"):
        return pick()
    items = list(value) if isinstance(value, list | tuple) else []
    items = d.choice(items, items, items[1:], [*items, 1])
    return [pick() if d.flag() else each for each in items]


def spoil(d, call):
    present = [index for index, each in enumerate(call.inputs) if each is not None]
    index, specs = d.choice(*present), kernel_of(call.op).schema.attributes
    how = d.choice("values", "values", "shape", "same size", "attribute", "attribute", "dtype", "count")
    if how in ("values", "shape"):
        call.inputs[index] = (wild_values if how == "values" else wild_shape)(d, call.inputs[index])
    elif how == "same size" and call.inputs[index].ndim:
        # Where sizes must agree, only a change to all of them gets past the checks.
        old, new = d.choice(*call.inputs[index].shape), d.choice(0, 0, 1, 33)
        for each in present:
            call.inputs[each] = np.resize(
                call.inputs[each], [new if n == old else n for n in call.inputs[each].shape]
            )
    elif how == "attribute" and specs:
        spec = d.choice(*specs)
        call.attributes[spec.name] = wild_attribute(d, spec, call.attributes.get(spec.name, spec.default))
    elif how == "dtype":
        old, new = call.inputs[index].dtype, d.choice(*arrays.DTYPES.values())
        for each in present if d.flag(0.7) else [index]:
            call.inputs[each] = call.inputs[each].astype(
                new if call.inputs[each].dtype == old else call.inputs[each].dtype
            )
    elif how == "count" and len(present) > 1:
        call.inputs = d.choice(call.inputs[:-1], [*call.inputs, call.inputs[index]])


def spoiled_call(name, trial):
    d, call = Draw(name, [trial, 1]), drawn_call(name, trial)
    if d.flag(0.4):
        call = d.choice(*(gradient_calls(call) or [call]))
    with np.errstate(all="ignore"):
        for _ in range(d.choice(1, 1, 2, 3)):
            spoil(d, call)
    return call


def allocate(shape, dtype):
    if np.prod(shape, dtype=float) > LARGEST_ALLOCATION:
        raise TooLarge
    return np.empty(shape, dtype)


def run(call, channels_last):
    """Returns whether the call kept within the memory allowed."""
    kernel = kernel_of(call.op)
    channels_last = channels_last and any(port.image for port in kernel.schema.inputs)
    try:
        with suppress(opregistry.Error):
            arrays.run(kernel, dense(call.inputs), call.attributes, allocate, channels_last)
    except TooLarge:
        return False
    return True


def run_on_cuda(call, channels_last):
    def on_device(array):
        data = torch.tensor(np.frombuffer(array.tobytes(), np.uint8), device="cuda")
        dtype = DTYPES[_CODES[array.dtype]]
        tensor = (
            data.view(dtype).view(array.shape) if array.size else data.new_empty(array.shape, dtype=dtype)
        )
        is_turned = channels_last and array.ndim == 4
        return tensor.contiguous(memory_format=torch.channels_last) if is_turned else tensor

    if not run(call, channels_last):
        return
    tensors = [x if x is None else on_device(x) for x in call.inputs]
    with suppress(opregistry.Error, torch.OutOfMemoryError):
        kernel_of(call.op).run_on_tensors(tensors, call.attributes, ())
    torch.cuda.synchronize()


def report(kind, name, trial):
    call = spoiled_call(name, trial)
    types = [x if x is None else f"{x.dtype}{list(x.shape)}" for x in call.inputs]
    print(f"{kind} {name} trial {trial}: {call.op} {types} {call.attributes}", flush=True)


def faults_on_cuda(name, trials):
    """A fault ends the run, as it does the CUDA context."""
    for trial in range(trials):
        try:
            run_on_cuda(spoiled_call(name, trial), trial % 3 == 0)
        except Exception:
            report("FAULT", name, trial)
            raise
    return 0


def faults_of(name, trials):
    """The trials run in a child process, which is started again after each fault."""
    current, faults, first = mmap.mmap(-1, 8), 0, 0
    while first < trials:
        if (child := os.fork()) == 0:
            for trial in range(first, trials):
                current[:] = struct.pack("q", trial)
                signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
                try:
                    run(spoiled_call(name, trial), trial % 3 == 0)
                except Exception as error:
                    print(repr(error)[:200], flush=True)
                    os._exit(1)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == 0:
            break
        [trial] = struct.unpack("q", current)
        faults, first = faults + 1, trial + 1
        report("HANG" if status == -signal.SIGVTALRM else "FAULT", name, trial)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--cuda", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    gradient_calls(drawn_call("paddle::p_norm", 0))  # so that no child pays for the imports
    names = [name for name in DRAWS if any(fnmatchcase(name, each) for each in args.patterns)]
    faults = sum((faults_on_cuda if args.cuda else faults_of)(name, args.trials) for name in names)
    print(f"{args.trials * len(names)} trials of {len(names)} operators, {faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
