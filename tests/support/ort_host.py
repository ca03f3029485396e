"""Stands in for onnxruntime: it fills the same function table, and drives the custom-op library.

It is how the CUDA ops are tested where onnxruntime has no CUDA provider. The library serves one host in a
process, so this is a program: ort_host.py LIBRARY DEVICE NODES.pickle RESULTS.pickle

A node is (domain, type, inputs, attributes, output count). Its result is a list of arrays, or a message.
"""

import ctypes
import itertools
import pickle
import sys
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np

DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
}
DTYPES = {code: np.dtype(name) for code, name in (DTYPES | {16: ml_dtypes.bfloat16}).items()}
CODES = {dtype: code for code, dtype in DTYPES.items()}

Handle, Out, Size = c_void_p, POINTER(c_void_p), POINTER(c_size_t)


class CustomOp(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32),
        ("legacy_create", Handle),
        ("name", CFUNCTYPE(c_char_p, Handle)),
        ("provider", CFUNCTYPE(c_char_p, Handle)),
        ("input_type", CFUNCTYPE(c_int, Handle, c_size_t)),
        ("input_count", CFUNCTYPE(c_size_t, Handle)),
        ("output_type", CFUNCTYPE(c_int, Handle, c_size_t)),
        ("output_count", CFUNCTYPE(c_size_t, Handle)),
        ("legacy_compute", Handle),
        ("destroy", CFUNCTYPE(None, Handle)),
        ("unread", Handle * 7),
        ("create", CFUNCTYPE(Handle, Handle, Handle, Handle, Out)),
        ("compute", CFUNCTYPE(Handle, Handle, Handle)),
    )


class CpuMemory:
    provider, stream = b"CPUExecutionProvider", None

    def allocate(self, size):
        block = np.full(size + 64, 0xFF, np.uint8)
        return block[-block.ctypes.data % 64 :][:size]

    def upload(self, arrays):
        return [np.array(array).reshape(-1).view(np.uint8) for array in arrays]

    def address(self, block):
        return block.ctypes.data

    def download(self, block):
        return block


class CudaMemory:
    provider = b"CUDAExecutionProvider"

    def __init__(self):
        import torch

        self.torch = torch
        # The library is told of this stream alone, and it does not synchronise with the default one.
        torch.cuda.set_stream(torch.cuda.Stream())
        self.stream = torch.cuda.current_stream().cuda_stream

    def allocate(self, size):
        return self.torch.full([size], 0xFF, dtype=self.torch.uint8, device="cuda")

    def upload(self, arrays):
        """The contents arrive late, so that work on any other stream would read NaNs."""
        staged = [self.torch.from_numpy(block).cuda() for block in CpuMemory().upload(arrays)]
        blocks = [self.allocate(len(each)) for each in staged]
        self.torch.cuda._sleep(4_000_000)
        return [block.copy_(each) for block, each in zip(blocks, staged, strict=True)]

    def address(self, block):
        return block.data_ptr()

    def download(self, block):
        return block.cpu().numpy()


def slot(number, *parameters, result=Handle):
    def declare(method):
        method.slot = number, CFUNCTYPE(result, *parameters)
        return method

    return declare


class Host:
    """Python objects cross the boundary as numbered handles. A method that returns None has succeeded."""

    def __init__(self, library, memory):
        self.memory, self.objects, self.numbers = memory, {}, itertools.count(1)
        self.domains, self.scratch = {}, {}
        self.table = (c_void_p * 512)()
        methods = [getattr(self, name) for name in dir(Host) if hasattr(getattr(Host, name), "slot")]
        self.callbacks = {method.slot[0]: method.slot[1](method) for method in methods}
        self.callbacks |= dict.fromkeys((93, 94, 99, 132), CFUNCTYPE(None, Handle)(self.objects.pop))
        for number, callback in self.callbacks.items():
            self.table[number] = ctypes.cast(callback, c_void_p)
        get_api = CFUNCTYPE(c_void_p, c_uint32)(lambda version: ctypes.addressof(self.table))
        register = CFUNCTYPE(Handle, Handle, Handle)(("RegisterCustomOps", ctypes.CDLL(library)))
        self.check(register(1, (c_void_p * 2)(ctypes.cast(get_api, c_void_p))))

    def handle(self, value):
        number = next(self.numbers)
        self.objects[number] = value
        return number

    def check(self, status):
        if status:
            raise RuntimeError(self.objects.pop(status).value.decode())

    def run(self, domain, node_type, inputs, attributes, output_count):
        address, self.op = self.choose(domain, node_type, inputs)
        self.address, self.attributes, self.outputs = address, attributes, [None] * output_count
        blocks = iter(self.memory.upload([array for array in inputs if array is not None]))
        self.inputs = [None if x is None else self.handle((next(blocks), x.dtype, x.shape)) for x in inputs]
        kernel = c_void_p()
        self.check(self.op.create(address, self.table, 1, kernel))
        try:
            self.check(self.op.compute(kernel, 1))
        finally:
            self.op.destroy(kernel)
        assert not self.scratch, "scratch memory was not given back"
        return [
            each and self.memory.download(each[0]).view(each[1]).reshape(each[2]) for each in self.outputs
        ]

    def choose(self, domain, node_type, inputs):
        """As in onnxruntime, the input types pick one of a name's declarations."""
        for address in self.domains[domain]:
            op = CustomOp.from_address(address)
            if (op.name(address), op.provider(address)) != (node_type.encode(), self.memory.provider):
                continue
            types = [op.input_type(address, min(i, op.input_count(address) - 1)) for i in range(len(inputs))]
            if all(x is None or code in (0, CODES[x.dtype]) for code, x in zip(types, inputs, strict=True)):
                return address, op
        raise RuntimeError(f"{domain}::{node_type} is not declared for this provider and these types")

    @slot(0, c_int, c_char_p)
    def create_status(self, code, message):
        return self.handle(ctypes.create_string_buffer(message))

    @slot(2, Handle)
    def get_error_message(self, status):
        return ctypes.addressof(self.objects[status])

    @slot(26, c_char_p, Out)
    def create_domain(self, name, domain):
        domain[0] = self.handle((name.decode(), []))

    @slot(27, Handle, Handle)
    def add_to_domain(self, domain, op):
        self.objects[domain][1].append(op)

    @slot(28, Handle, Handle)
    def add_domain(self, options, domain):
        self.domains.update([self.objects[domain]])

    @slot(130, Handle, c_char_p, c_char_p)
    def add_config_entry(self, options, key, value):
        return None

    @slot(237, Handle, c_char_p, POINTER(c_int))
    def has_config_entry(self, options, key, found):
        found[0] = 0

    def scalar_attribute(self, name, kind, out):
        if not isinstance(value := self.attributes.get(name.decode()), kind):
            return self.create_status(1, b"no such attribute")
        out[0] = value
        return None

    def list_attribute(self, name, items_of, out, size):
        if (items := items_of(self.attributes.get(name.decode()))) is None:
            return self.create_status(1, b"no such attribute")
        for index, item in enumerate(items if out else ()):
            out[index] = item
        size[0] = len(items)
        return None

    def numbers_attribute(self, name, kind, out, size):
        """Like onnxruntime's, it gives an empty list for an attribute of any other type."""

        def items_of(value):
            fits = isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)
            return None if value is None else value if fits else []

        return self.list_attribute(name, items_of, out, size)

    @slot(85, Handle, c_char_p, POINTER(c_float))
    def get_float(self, info, name, out):
        return self.scalar_attribute(name, float, out)

    @slot(86, Handle, c_char_p, POINTER(c_int64))
    def get_int(self, info, name, out):
        return self.scalar_attribute(name, int, out)

    @slot(87, Handle, c_char_p, POINTER(ctypes.c_uint8), Size)
    def get_string(self, info, name, out, size):
        return self.list_attribute(
            name, lambda s: s.encode() + b"\0" if isinstance(s, str) else None, out, size
        )

    @slot(162, Handle, c_char_p, POINTER(c_float), Size)
    def get_floats(self, info, name, out, size):
        return self.numbers_attribute(name, float, out, size)

    @slot(163, Handle, c_char_p, POINTER(c_int64), Size)
    def get_ints(self, info, name, out, size):
        return self.numbers_attribute(name, int, out, size)

    @slot(88, Handle, Size)
    def get_input_count(self, context, count):
        count[0] = len(self.inputs)

    @slot(89, Handle, Size)
    def get_output_count(self, context, count):
        count[0] = len(self.outputs)

    @slot(90, Handle, c_size_t, Out)
    def get_input(self, context, index, value):
        value[0] = self.inputs[index]

    @slot(91, Handle, c_size_t, POINTER(c_int64), c_size_t, Out)
    def get_output(self, context, index, sizes, rank, value):
        if self.outputs[index]:
            return self.create_status(1, b"an output was asked for twice")
        code = self.op.output_type(self.address, min(index, self.op.output_count(self.address) - 1))
        # A list of mixed types takes them from the graph. The ones there are have an int32 index last.
        dtype = DTYPES[code or (6 if index + 1 == len(self.outputs) else 1)]
        shape = [sizes[axis] for axis in range(rank)]
        self.outputs[index] = self.memory.allocate(int(np.prod(shape)) * dtype.itemsize), dtype, shape
        value[0] = self.handle(self.outputs[index])
        return None

    @slot(51, Handle, Out)
    def get_data(self, value, data):
        data[0] = self.memory.address(self.objects[value][0])

    @slot(65, Handle, Out)
    def get_type_and_shape(self, value, info):
        info[0] = self.handle(self.objects[value])

    @slot(60, Handle, POINTER(c_int))
    def get_element_type(self, info, code):
        code[0] = CODES[self.objects[info][1]]

    @slot(61, Handle, Size)
    def get_rank(self, info, rank):
        rank[0] = len(self.objects[info][2])

    @slot(62, Handle, POINTER(c_int64), c_size_t)
    def get_sizes(self, info, sizes, rank):
        for axis in range(rank):
            sizes[axis] = self.objects[info][2][axis]

    @slot(193, Handle, Out)
    def get_stream(self, context, stream):
        stream[0] = self.memory.stream

    @slot(69, c_int, c_int, Out)
    def create_cpu_memory_info(self, allocator_type, memory_type, info):
        info[0] = self.handle(CpuMemory())

    @slot(253, Handle, Handle, Out)
    def get_allocator(self, context, info, allocator):
        allocator[0] = self.handle(self.objects[info])

    @slot(75, Handle, c_size_t, Out)
    def allocate(self, allocator, size, address):
        block = self.objects[allocator].allocate(size)
        address[0] = block.ctypes.data
        self.scratch[address[0]] = block

    @slot(76, Handle, Handle)
    def free(self, allocator, address):
        del self.scratch[address]

    @slot(274, Handle, CFUNCTYPE(None, Handle, c_size_t), c_size_t, c_size_t, Handle)
    def parallel_for(self, context, task, count, batches, user):
        for index in reversed(range(count)):
            task(user, index)


def main(library, device, nodes, results):
    host = Host(library, CudaMemory() if device == "cuda" else CpuMemory())
    outcomes = []
    for node in pickle.loads(Path(nodes).read_bytes()):
        try:
            outcomes.append(host.run(*node))
        except RuntimeError as error:
            outcomes.append(str(error))
    Path(results).write_bytes(pickle.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
