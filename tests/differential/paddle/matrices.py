"""Matrix decompositions."""

import numpy as np

from differential.draw import call
from differential.paddle.spellings import draws

NEW = ("2.6",)


def matrices(d, *sides):
    return d.smooth(*d.shape(0, 1, 2), *(sides or d.ints(2, 1, 4)), dtype=d.choice("float32", "float64"))


@draws("svd", eras=NEW)
def singular_values(d):
    return call(matrices(d), full_matrices=d.flag(0.3)).using(outputs=[1]).within(1e-3)


@draws("svdvals", eras=["3"])
def singular_values_alone(d):
    return call(matrices(d)).within(1e-3)


@draws("eigh", eras=NEW)
def eigenvalues(d):
    drawn = call(x := matrices(d, 3, 3), uplo=d.choice("L", "U")).within(1e-3)
    # Paddle sends the first matrix's gradient into every matrix of a batch.
    return drawn if x.ndim == 2 else drawn.differentiating()


@draws("qr", eras=NEW)
def qr(d):
    mode = d.choice("reduced", "complete", "r")
    drawn = call(matrices(d), mode=mode).using(outputs=[1] if mode == "r" else [0, 1]).within(1e-3)
    return drawn if mode == "reduced" else drawn.differentiating()


@draws("lu", eras=NEW)
def lu(d):
    return call(matrices(d), pivot=True).using(outputs=[0, 1, 2]).within(1e-3)


def exchanges(d, x):
    steps = np.arange(min(x.shape[-2:]))
    return d.rng.integers(steps + 1, x.shape[-2] + 1, (*x.shape[:-2], len(steps))).astype("int32")


@draws("lu_unpack", eras=NEW)
def lu_unpack(d):
    x = matrices(d)
    return call(x, exchanges(d, x), unpack_ludata=True, unpack_pivots=True).using(outputs=[0, 1, 2])


@draws("lu_solve", eras=["3"])
def lu_solve(d):
    packed = d.smooth(2, 3, 3) + np.eye(3, dtype="float32") * 4
    drawn = call(d.smooth(2, 3, 2), packed, exchanges(d, packed), trans=d.choice("N", "T"))
    return drawn.differentiating().within(1e-3)


@draws("", "matrix_rank_atol_rtol", ["3"])
@draws("matrix_rank matrix_rank_tol matrix_rank_atol_rtol", "matrix_rank", NEW)
def rank(d):
    root, hermitian = d.whole(2, 4, d.int(1, 4), low=-2, high=2, dtype="float64"), d.flag()
    x = root @ root.swapaxes(1, 2) if hermitian else root
    bounds = {"matrix_rank_tol": 1, "matrix_rank_atol_rtol": d.int(1, 2)}.get(d.op, 0)
    tolerances = [d.smooth(2, low=0.1, high=0.9, dtype="float64") for _ in range(bounds)]
    default = not bounds and d.flag()
    return call(x, *tolerances, tol=1.7, use_default_tol=default, hermitian=hermitian).differentiating()


@draws("lstsq", eras=NEW)
def least_squares(d):
    x, driver = d.smooth(2, *d.ints(2, 2, 4)), d.choice("gels", "gelsy", "gelsd", "gelss")
    drawn = call(x, d.smooth(2, x.shape[1], 2), rcond=1e-6, driver=driver).differentiating().within(1e-3)
    return drawn.using(outputs={"gels": [0], "gelsy": [0, 2]}.get(driver, [0, 2, 3]))
