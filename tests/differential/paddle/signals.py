"""Complex numbers, Fourier transforms and special functions."""

import numpy as np

from differential.draw import call
from differential.paddle.spellings import draws

NEW = ("2.6",)


def with_gradients_in_pir(d, drawn):
    return drawn if d.era == "3" else drawn.differentiating()


@draws("fft_r2c fft_c2c fft_c2r", eras=NEW)
def transform(d):
    shape, is_real = d.ints(d.int(1, 3), 2, 6), d.op == "fft_r2c"
    axes = sorted(d.axes(len(shape), negative=False))
    attributes = {"normalization": d.choice("forward", "backward", "ortho"), "forward": d.flag()}
    attributes |= {"onesided": d.flag(), "last_dim_size": d.choice(0, 2 * shape[axes[-1]] - 1)}
    drawn = call(d.smooth(*shape, *[2] * (not is_real)), axes=axes, **attributes).using(pairs=not is_real)
    return with_gradients_in_pir(d, drawn)


@draws("stft", eras=NEW)
def stft(d):
    size = d.int(3, 6)
    attributes = {"n_fft": size, "hop_length": d.int(1, 3), "normalized": d.flag(), "onesided": d.flag()}
    return call(d.smooth(2, 11), d.smooth(size), **attributes).differentiating()


@draws("complex", eras=NEW)
def from_parts(d):
    return with_gradients_in_pir(d, call(d.smooth(2, 3), d.smooth(*d.broadcastable((2, 3)))))


@draws("as_complex angle conj", eras=NEW)
def of_reals(d):
    return call(d.smooth(3, 2)).differentiating()


@draws("as_real", eras=NEW)
def to_parts(d):
    return call(d.smooth(3, 2)).differentiating().using(pairs=True)


@draws("i0 i0e i1 i1e", eras=NEW)
def bessel(d):
    return call(d.values(6) * d.choice(0.1, 1, 20))


@draws("polygamma", eras=NEW)
def polygamma(d):
    return call(d.smooth(6, low=d.choice(0.1, -3), high=9), n=d.int(1, 4))


@draws("gammaincc", eras=["3"])
def incomplete_gamma(d):
    return call(*(d.values(8, low=0.1, high=d.choice(3, 60)) for _ in range(2))).differentiating(1)


@draws("nextafter", eras=NEW, dtypes=())
def next_float(d):
    x = np.append(d.values(9), np.float32([np.inf, 1e-40]))
    return call(x, d.values(11)).differentiating().within(1e-50)
