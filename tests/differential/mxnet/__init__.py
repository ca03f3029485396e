"""Calls of MXNet's operators, which MXNet 1.9.1 answers on its plain CPU kernels."""

# The second process has oneDNN on, for the operators that have no other CPU kernel.
INTERPRETERS = ("mxnet/bin/python",) * 2
