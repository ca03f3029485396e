"""Calls of MXNet's operators, which MXNet 1.9.1 answers on its plain CPU kernels."""

# The second process has oneDNN on, for the operators that have no other CPU kernel.
# The third is MXNet 2.0.0b1, for what that version added.
INTERPRETERS = ("mxnet/bin/python", "mxnet/bin/python", "mxnet2/bin/python")
