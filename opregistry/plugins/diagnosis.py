"""Says why a build failed: first the cause, if it is a known one, then the compiler's words."""

from __future__ import annotations

import re
from pathlib import Path

_HELP = "docs/plugins.md lists what the headers provide."

# A library's name, by what its headers' paths start with.
_LIBRARIES = {
    "opencv": "OpenCV",
    "libav": "FFmpeg",
    "libsw": "FFmpeg",
    "cutlass": "CUTLASS",
    "cudnn": "cuDNN",
    "cublas": "cuBLAS",
    "curand": "cuRAND",
    "NvInfer": "TensorRT",
    "Eigen": "Eigen",
    "boost": "Boost",
}

# What the compiler's errors mention, and the style that this shows.
_STYLES = {
    r"\bNDArray\b|FComputeEx|[kK]\w*Storage\b": "MXNet's NDArray and sparse storage",
    r"OpStatePtr|FStatefulCompute|FCreateOpState": "MXNet's stateful NNVM operators",
    r"MXNET_REGISTER_SIMPLE_OP|SimpleOp": "MXNet's SimpleOp",
    r"MakeTensorExp|ShapeCheck|ExpInfo": "expressions of its own, which need mshadow's real headers (-I)",
    r"CUDNN|cudnn\w+": "cuDNN",
    r"GetBlasHandle|cublas_handle|CUBLAS_\w+": "a cuBLAS handle",
    r"ConvPoolOpBase": "Caffe2's ConvPoolOpBase",
    r"\b(GetBlob|CreateBlob|GetNet|Blob|NetBase)\b": "Caffe2's workspaces, nets or blobs",
    r"Eigen(Tensor|Vector|Matrix)\b|eigen_device": "Paddle's Eigen tensors",
    r"phi::funcs|'funcs'": "phi::funcs",
    r"SelectedRows|LoDTensorArray|\bScope\b": "fluid's scopes, or variables that are no dense tensors",
}


def explained(log: str, subject: Path) -> str:
    lines = log.splitlines()
    errors = [line for line in lines if re.search(r"\berror\b|undefined reference|multiple definition", line)]
    cause = _cause("\n".join(errors))
    first = f"{subject} {cause} {_HELP}" if cause else f"{subject} does not build."
    return "\n".join([first, *(errors or lines)[:6]])


def _cause(errors: str) -> str | None:
    if missing := re.search(r"fatal error: '?([^:'\n]+)(?:: No such file|' file not found)", errors):
        header = missing[1]
        if library := next((name for start, name in _LIBRARIES.items() if header.startswith(start)), None):
            return f"needs {library}, for {header}. Install it, and name it with -I and -l."
        return (
            f"needs the header {header}, which opregistry does not provide. If it is yours, put it beside "
            "the source or give its folder with -I."
        )
    if style := next((name for pattern, name in _STYLES.items() if re.search(pattern, errors)), None):
        return f"uses {style}, which opregistry does not provide."
    if undefined := re.search(r"undefined reference to `(.*)'", errors):
        return f"lacks the definition of {undefined[1]}. Name the source that has it, or its whole folder."
    unknown = re.search(
        r"""'([^']+)' (?:was not declared|has not been declared|is not a member|does not name)"""
        r"""|no member(?: named)? ['"]([^'"]+)|identifier "([^"]+)" is undefined""",
        errors,
    )
    return unknown and f"uses {unknown[unknown.lastindex or 0]}, which opregistry does not provide."
