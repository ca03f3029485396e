"""Functions of one or two tensors."""

import numpy as np

from differential.draw import ABSENT, call, drawer

draws = drawer("mxnet")


def with_twins(names):
    return " ".join(f"{name} _npi_{name}" for name in names.split())


def shape_for(d):
    return d.shape(0 if d.op.startswith("_np") else 1, 3)


def any_dtype(d):
    return d.choice("float32", "float32", "float32", "float64", "int32", "int64")


def with_specials(d, x):
    specials = d.rng.choice([np.nan, np.inf, -np.inf], x.shape)
    return np.where(d.rng.random(x.shape) < 0.4, specials, x).astype(x.dtype)


@draws(with_twins("exp log sqrt sin cos tan sinh cosh tanh reciprocal log1p expm1 log2 log10 cbrt"))
@draws(with_twins("arcsin arccos arctan arcsinh arccosh arctanh degrees radians"))
@draws("sigmoid _npx_sigmoid softsign erf rsqrt rcbrt _contrib_round_ste _contrib_sign_ste")
def of_floats(d):
    return call(d.values(*shape_for(d), dtype=d.choice("float32", "float32", "float64")))


@draws("log1p expm1")
def near_zero(d):
    return call(d.smooth(8) * np.float32(1e-6)).within(1e-6)


@draws("erfinv")
def erfinv(d):
    return call(d.values(8, low=-1, high=1))


@draws("gamma gammaln")
def gamma(d):
    return call(d.values(8, low=d.choice(-4.0, 0.5), high=9))


@draws(with_twins("negative square sign floor ceil trunc fix rint"))
@draws("abs _npi_absolute relu _npx_relu round logical_not _npi_logical_not _copy _np_copy BlockGrad")
@draws("zeros_like ones_like shape_array size_array")
def of_numbers(d):
    return call(d.values(*shape_for(d), dtype=any_dtype(d)))


@draws("_npi_isnan _npi_isinf _npi_isposinf _npi_isneginf _npi_isfinite sign all_finite")
def of_specials(d):
    return call(with_specials(d, d.values(*d.shape()))).differentiating()


@draws("_npi_nan_to_num")
def nan_to_num(d):
    x = with_specials(d, d.values(*d.shape()))
    return call(x, nan=d.maybe(2.0), posinf=d.maybe(9.0), neginf=d.maybe(-9.0), copy=d.maybe(True))


@draws("_npi_around")
def around(d):
    return call(d.values(8, low=-30, high=30), decimals=d.int(-1, 2))


@draws("Cast amp_cast")
def cast(d):
    return call(d.values(*d.shape(), low=0), dtype=d.choice("float16", "float64", "int32", "uint8", "int64"))


@draws("amp_multicast")
def multicast(d):
    inputs = [d.values(3, dtype=d.choice("float16", "float32")) for _ in range(d.int(1, 3))]
    return call(*inputs, num_outputs=len(inputs), cast_narrow=d.maybe(True)).differentiating()


@draws("clip")
def clip(d):
    return call(d.values(*d.shape(), dtype=any_dtype(d)), a_min=d.choice(-1.0, 0.0), a_max=d.choice(0.0, 1.5))


@draws("hard_sigmoid")
def hard_sigmoid(d):
    return call(d.values(3, 8), alpha=d.maybe(0.25, 0.5), beta=d.maybe(0.25))


@draws("smooth_l1 _contrib_gradientmultiplier")
def with_scalar(d):
    is_int = ABSENT if d.op == "smooth_l1" else d.maybe(False)
    return call(d.values(3, 8), scalar=d.choice(1.0, 2.0, 0.7), is_int=is_int).in_floats()


@draws("_contrib_quadratic")
def quadratic(d):
    return call(d.values(2, 3), a=d.maybe(2.0), b=d.maybe(-1.5), c=d.maybe(3.0))


_TESTS = ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
_TESTS += ["logical_and", "logical_or", "logical_xor"]
_SHARED = [*_TESTS, "maximum", "minimum", "mod", "power", "hypot"]
_NUMPY = ["add", "subtract", "multiply", "true_divide", "mod", "power", "copysign", "arctan2", "ldexp"]
_NUMPY += ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"]
_BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "lcm"]


def operand(d, shape, dtype):
    """Integers are never 0, by which MXNet would divide."""
    x = d.values(*shape, dtype=dtype)
    return x if x.dtype.kind == "f" else np.asarray(np.where(x == 0, 5, x), dtype)


def operand_dtype(d):
    return "float32" if any(word in d.op for word in ("hypot", "arctan2", "ldexp", "power")) else any_dtype(d)


@draws(" ".join(f"_{name}" for name in _SHARED))
@draws("elemwise_add elemwise_sub elemwise_mul elemwise_div _grad_add _identity_with_attr_like_rhs")
def same_shapes(d):
    shape, dtype = d.shape(), operand_dtype(d)
    return call(operand(d, shape, dtype), operand(d, shape, dtype))


@draws(" ".join(f"broadcast_{name}" for name in [*_SHARED, "add", "sub", "mul", "div"]))
@draws(" ".join(f"_npi_{name}" for name in [*_NUMPY, "hypot"]))
def broadcast(d):
    shape, dtype = d.shape(), operand_dtype(d)
    return call(*(operand(d, d.broadcastable(shape), dtype) for _ in range(2)))


@draws("_npi_add _npi_multiply _npi_subtract _npi_true_divide")
def mixed_types(d):
    types = d.rng.permutation(["float32", d.choice("float64", "int32", "bool")])
    return call(*(operand(d, (2, 3), str(each)) for each in types)).differentiating()


@draws(" ".join(f"_{name}_scalar" for name in [*_SHARED, "plus", "minus", "rminus", "mul", "div", "rdiv"]))
@draws(" ".join(f"_npi_{name}_scalar" for name in _NUMPY))
@draws(" ".join(f"_npi_r{name}_scalar" for name in _NUMPY[1:9] if name != "multiply"))
@draws("_rmod_scalar _rpower_scalar")
def scalar(d):
    x = operand(d, shape_for(d), operand_dtype(d))
    zero = [0.0] if x.dtype.kind == "f" else []
    drawn = call(x, scalar=d.choice(2.0, -1.5, 1.0, 2.5, *zero), is_int=d.maybe(False))
    return drawn.in_floats() if "rarctan2" in d.op else drawn


@draws(" ".join(f"_npi_{name}" for name in _BITWISE))
def integers(d):
    dtype = d.choice("int32", "int64")
    return call(d.whole(2, 3, low=-99, high=99, dtype=dtype), d.whole(3, low=-99, high=99, dtype=dtype))


@draws(" ".join(f"_npi_{name}_scalar" for name in _BITWISE))
def integers_and_scalar(d):
    x = d.whole(2, 3, low=-99, high=99, dtype=d.choice("int32", "int64"))
    return call(x, scalar=d.int(-20, 20), is_int=d.maybe(True))


@draws("_npi_bitwise_not")
def bitwise_not(d):
    return call(d.whole(5, low=-2, high=2, dtype=d.choice("int32", "bool")))


@draws("add_n")
def add_n(d):
    shape, dtype = d.shape(), any_dtype(d)
    return call(*(d.values(*shape, dtype=dtype) for _ in range(d.int(1, 4)))).using(num_args=True)


@draws("_contrib_allclose")
def allclose(d):
    x = with_specials(d, d.values(2, 3)) if d.flag() else d.values(2, 3)
    options = {"rtol": d.maybe(0.1), "atol": d.maybe(0.1), "equal_nan": d.maybe(False)}
    return call(x, x + np.float32(d.choice(0, 0.01)), **options)
