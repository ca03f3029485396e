"""Calls of MXNet's operators, which MXNet 1.9.1 answers on its plain CPU kernels."""

INTERPRETERS = ("mxnet/bin/python",)
