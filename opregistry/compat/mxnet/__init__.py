"""The `mxnet` package of MXNet 1.9. `exports` lists what is covered."""
