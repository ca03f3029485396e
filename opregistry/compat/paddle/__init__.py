"""The `paddle` package: that of 2.6, with the `paddle.fluid` of 1.8. `exports` lists what is covered."""
