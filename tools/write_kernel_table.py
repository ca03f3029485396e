"""Writes the element types of onnxruntime's CPU kernels. Run it with the oldest CPU package that we admit.

They cannot be asked for at run time: the question ends a process whose onnxruntime-gpu lacks TensorRT.
"""

import json
from collections import defaultdict

from onnxruntime.capi import _pybind_state

from opregistry.passes.kernel_types import TABLE

if __name__ == "__main__":
    kernels = defaultdict(lambda: defaultdict(set))
    for each in _pybind_state.get_all_opkernel_def():
        if not each.domain and each.provider == "CPUExecutionProvider":
            types = {
                variable: " ".join(sorted(name[7:-1] for name in names if name.startswith("tensor(")))
                for variable, names in sorted(each.type_constraints.items())
            }
            first, last = each.version_range
            kernels[each.op_name][json.dumps(types)].update(range(first, min(last, 99) + 1))
    lines = []
    for operator, by_types in sorted(kernels.items()):
        rows = []
        for types, opsets in sorted(by_types.items()):
            firsts, lasts = (sorted(x for x in opsets if x + step not in opsets) for step in (-1, 1))
            rows += [[first, last, json.loads(types)] for first, last in zip(firsts, lasts, strict=True)]
        lines.append(f"{json.dumps(operator)}:{json.dumps(rows, separators=(',', ':'))}")
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
