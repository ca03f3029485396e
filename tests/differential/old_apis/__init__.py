"""Compares the calls that `opregistry.compat` covers with the real frameworks' own."""

# For each module of cases, the interpreter that records them.
INTERPRETERS = {
    "mxnet_cases": "mxnet/bin/python",
    "paddle_cases": "paddle/v2/bin/python",
    "fluid_cases": "paddle/v1/bin/python",
    "caffe2_cases": "caffe2/bin/python",
}
