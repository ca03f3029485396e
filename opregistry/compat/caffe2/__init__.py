"""The `caffe2` package of PyTorch 1.8. `exports` lists what is covered."""
