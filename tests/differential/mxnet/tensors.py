"""Operators that move elements about, or make them."""

import numpy as np

from differential.draw import ABSENT, call, drawer

draws = drawer("mxnet")


def tensor(d, least_rank=1, most_rank=4):
    return d.values(*d.shape(least_rank, most_rank), dtype=d.choice("float32", "float32", "float32", "int32"))


@draws("Reshape _npx_reshape")
def reshape(d):
    copy, rest, merge, split = (0, -2, -3, -4) if d.op == "Reshape" else (-2, -4, -5, -6)
    shape, codes, simple = [], [], True
    for _ in range(d.int(1, 3)):
        a, b = d.ints(2, 1, 3)
        sizes, more = d.choice(
            ([a], [copy]),
            ([a], [a]),
            ([a, b], [merge]),
            ([a * b], [split, *d.choice((a, b), (-1, b), (a, -1))]),
        )
        # MXNet misplaces a free -1 that follows a split.
        if simple and -1 not in codes and d.flag(0.3):
            sizes, more = [a], [-1]
        shape, codes, simple = shape + sizes, codes + more, simple and split not in more
    if d.flag(0.3):
        shape, codes = [*shape, *d.ints(d.int(0, 1), 1, 3)], [*codes, rest]
    reverse = d.flag(0.3)
    name, step = "shape" if d.op == "Reshape" else "newshape", -1 if reverse else 1
    order = ABSENT if d.op == "Reshape" else d.maybe("C")
    return call(d.values(*shape[::step][:5]), **{name: codes[::step]}, reverse=reverse, order=order)


@draws("Reshape")
def reshape_across_axes(d):
    options = d.choice(
        {"shape": (-1, 2)}, {"shape": (0, -1)}, {"shape": (3, 0, -1)}, {"shape": (0, 2, -1, 0)}
    )
    old = {"target_shape": d.choice((0, 3), (2, 0), (2, 3, 0)), "keep_highest": d.maybe(True)}
    return call(d.values(3, 4, 2, 2), **d.choice(options, old))


@draws("_np_reshape")
def numpy_reshape(d):
    return call(d.values(2, 3, 2), newshape=d.choice((-1,), (4, -1), (1, 12), (2, 3, 2)), order=d.maybe("C"))


@draws("reshape_like")
def reshape_like(d):
    ranges = {"lhs_begin": d.choice(1, -2), "lhs_end": d.maybe(3), "rhs_begin": 1, "rhs_end": d.maybe(None)}
    return call(d.values(2, 3, 4), d.values(2, 6, 2), **d.choice({}, ranges))


@draws("Flatten _np_atleast_1d _np_atleast_2d _np_atleast_3d")
def flatten(d):
    return call(tensor(d, d.op == "Flatten")).using(num_args=d.op != "Flatten")


@draws("expand_dims")
def expand_dims(d):
    x = tensor(d)
    return call(x, axis=d.axis(x.ndim + 1))


@draws("squeeze _np_squeeze")
def squeeze(d):
    x = d.values(*d.shape(largest=2))
    ones = [axis - x.ndim * d.flag() for axis, size in enumerate(x.shape) if size == 1 and d.flag(0.7)]
    return call(x, axis=d.maybe(ones) if ones else ABSENT)


@draws("transpose _np_transpose")
def transpose(d):
    x = tensor(d)
    return call(x, axes=d.maybe(*[d.axes(x.ndim, x.ndim, negative=d.op != "transpose")] * 2))


@draws("SwapAxis")
def swap_axes(d):
    x = tensor(d)
    return call(x, dim1=d.axis(x.ndim), dim2=d.maybe(d.axis(x.ndim)))


@draws("_np_moveaxis")
def move_axes(d):
    x = tensor(d)
    source = d.axes(x.ndim)
    return call(x, source=source, destination=d.axes(x.ndim, x.ndim)[: len(source)])


@draws("depth_to_space space_to_depth")
def blocks(d):
    size = d.int(1, 3)
    shape = (2, 2 * size * size, 1, 2) if d.op.startswith("depth") else (1, 2, size, 2 * size)
    return call(d.values(*shape), block_size=size)


def bounds(d, x):
    cuts = []
    for size in x.shape[: d.int(1, x.ndim)]:
        step = d.choice(None, 1, 2, -1, -2)
        while not range(size)[
            (cut := slice(d.choice(None, d.axis(size)), d.choice(None, d.int(-size, size)), step))
        ]:
            pass
        cuts.append(cut)
    attributes = {
        "begin": [c.start for c in cuts],
        "end": [c.stop for c in cuts],
        "step": [c.step for c in cuts],
    }
    return attributes, x[tuple(cuts)]


@draws("slice _slice_assign _slice_assign_scalar")
def slices(d):
    x = tensor(d)
    attributes, part = bounds(d, x)
    if d.op == "_slice_assign":
        return call(x, d.values(*part.shape, dtype=x.dtype), **attributes)
    return call(x, **attributes, scalar=7.0 if d.op.endswith("scalar") else ABSENT)


@draws("slice_axis")
def slice_axis(d):
    return call(d.values(4, 4, 4), axis=d.axis(3), begin=d.choice(0, 1, -3), end=d.choice(None, 2, 4, -1))


@draws("slice_like")
def slice_like(d):
    return call(d.values(3, 4, 3), d.values(*d.ints(3, 1, 3)), axes=d.maybe(d.axes(3)))


@draws("reverse _npi_flip")
def reverse(d):
    x = tensor(d)
    return call(x, axis=d.axes(x.ndim, negative=False))


@draws("_npi_rot90")
def rot90(d):
    x = tensor(d, 2)
    return call(x, k=d.int(-2, 5), axes=d.axes(x.ndim, 2)[:2])


@draws("_np_roll")
def roll(d):
    x = tensor(d) if d.flag(0.8) else d.values(2, 0)
    axes = d.axes(x.ndim)
    return d.choice(
        call(x, shift=d.int(-5, 5)), call(x, shift=d.ints(d.choice(1, len(axes)), -5, 5), axis=axes)
    )


@draws("SliceChannel")
def split(d):
    shape, count = list(d.shape(2, 3)), d.int(1, 3)
    axis, squeezed = d.axis(len(shape)), d.flag()
    shape[axis] = count * (1 if squeezed else 2)
    return call(d.values(*shape), num_outputs=count, axis=axis, squeeze_axis=squeezed)


@draws("_split_v2 _npi_hsplit _npi_dsplit")
def split_at(d):
    axis = {"_npi_hsplit": 1, "_npi_dsplit": 2}.get(d.op, d.int(0, 2))
    sections = d.choice(2, 4, 3 if d.op == "_split_v2" else 1)
    options = d.choice({"indices": (0, 1, 3)}, {"indices": (0, 2)}, {"indices": (), "sections": sections})
    squeezed = d.maybe(True) if options.get("sections") == 4 else ABSENT
    return call(d.values(4, 4, 4), axis=axis, squeeze_axis=squeezed, **options)


@draws("_npi_diff")
def diff(d):
    return call(d.values(3, 4), n=d.int(0, 2), axis=d.axis(2))


@draws("_npi_ediff1d")
def ediff1d(d):
    begins, ends = d.flag(), d.flag()
    options = {"to_begin_arr_given": begins, "to_begin_scalar": ABSENT if begins else d.maybe(2.5)}
    options |= {"to_end_arr_given": ends, "to_end_scalar": ABSENT if ends else d.maybe(-1.0)}
    return call(d.values(2, 3), *(d.values(d.int(1, 2)) for _ in range(begins + ends)), **options)


@draws("Concat _rnn_param_concat _npi_concatenate")
def concat(d):
    shape = d.shape(2)
    axis = d.axis(len(shape))
    parts = [d.values(*shape).repeat(d.int(1, 2), axis) for _ in range(d.int(1, 3))]
    options = {"axis": d.choice(axis, axis, None)} if d.op.startswith("_np") else {"dim": axis}
    return call(*parts, **options).using(num_args=True)


@draws("stack _npi_stack _npi_vstack _npi_hstack _npi_dstack _npi_column_stack")
def stack(d):
    shape = d.shape(1, 3)
    axis = d.maybe(d.axis(len(shape) + 1)) if d.op in ("stack", "_npi_stack") else ABSENT
    return call(*(d.values(*shape) for _ in range(d.int(1, 3))), axis=axis).using(num_args=True)


@draws("tile")
def tile(d):
    return call(tensor(d, 1, 2), reps=d.shape(1, 3, largest=2))


@draws("repeat")
def repeat(d):
    x = tensor(d, 1, 3)
    return call(x, repeats=d.int(1, 3), axis=d.maybe(d.axis(x.ndim), d.axis(x.ndim)))


@draws("broadcast_to _npi_broadcast_to broadcast_axis broadcast_like")
def broadcast(d):
    x = d.values(1, 3, 1)
    return {
        "broadcast_to": call(x, shape=(2, d.choice(0, 3), d.int(0, 2))),
        "_npi_broadcast_to": call(x, shape=(2, 2, d.choice(-2, 3), 2)[d.int(0, 1) :]),
        "broadcast_axis": call(x, **d.choice({"axis": 0, "size": 2}, {"axis": (2, 0), "size": (2, 3)})),
        "broadcast_like": call(
            x, d.values(2, 3, 4), **d.choice({}, {"lhs_axes": (0, -1), "rhs_axes": (-1, 1)})
        ),
    }[d.op]


@draws("Pad")
def pad(d):
    x = d.values(1, 2, *d.ints(d.int(2, 3), 3, 4))
    widths = (0, 0, 0, 0, *d.ints(2 * x.ndim - 4, 0, 2))
    return call(
        x, mode=d.choice("constant", "edge", "reflect"), pad_width=widths, constant_value=d.maybe(1.5)
    )


@draws("_npi_pad")
def numpy_pad(d):
    x, mode = (
        d.values(*d.ints(d.int(1, 3), 3, 4)),
        d.choice("constant", "edge", "reflect", "symmetric", "maximum", "minimum"),
    )
    options = {"constant_value": d.maybe(1.5), "reflect_type": d.maybe("even")}
    drawn = call(x, mode=mode, pad_width=[d.ints(2, 0, 2) for _ in x.shape], **options)
    # MXNet's gradient is that of constant padding in every mode.
    return drawn if mode == "constant" else drawn.differentiating()


@draws("khatri_rao")
def khatri_rao(d):
    return call(*(d.values(d.int(1, 3), 2) for _ in range(d.int(1, 3)))).using(num_args=True)


@draws("_npi_polyval")
def polyval(d):
    return call(d.values(d.int(1, 4)), d.values(2, 3))


@draws("_npi_delete")
def delete(d):
    x, axis = d.values(3, 4), d.maybe(0, -1)
    if d.flag(0.3):
        return call(x, d.whole(2, low=-1, high=3), axis=axis)
    return call(
        x,
        axis=axis,
        **d.choice({"int_ind": d.axis(3)}, {"start": d.choice(None, 1), "stop": None, "step": 2}),
    )


@draws("_npi_insert_scalar _npi_insert_slice _npi_insert_tensor")
def insert(d):
    axis = d.int(0, 1)
    where = {"scalar": {"int_ind": d.int(-3, 3)}, "slice": {"start": d.int(0, 1), "stop": 4, "step": 2}}
    indices = [d.whole(2, low=-3, high=4)] * d.op.endswith("tensor")
    shape = (4,) if d.op.endswith("scalar") else ((2, 4), (4, 2))[axis]
    values = [d.values(*shape)][: d.int(0, 1)]
    options = where.get(d.op.rpartition("_")[2], {})
    return call(d.values(4, 4), *values, *indices, val=ABSENT if values else 9.0, axis=axis, **options)


def dtype(d):
    return d.maybe("float64", "int32", "float16", "int64")


@draws("_zeros _ones _full _npi_zeros _npi_ones")
def filled(d):
    return call(
        shape=d.shape(), dtype=dtype(d), value=2.5 if d.op == "_full" else ABSENT, ctx=d.maybe("cpu(0)")
    )


@draws("_zeros_without_dtype")
def zeros_by_number(d):
    return call(shape=d.shape(), dtype=0)


@draws("_npi_full_like")
def full_like(d):
    return call(tensor(d), fill_value=2.5, dtype=dtype(d))


@draws("_arange _npi_arange")
def arange(d):
    options = d.choice(
        {"start": 4.0},
        {"start": 1.5, "stop": 6.0, "step": d.maybe(0.5, 1.5)},
        {"start": 3.0, "stop": -2.0, "step": -2.0, "infer_range": d.maybe(True)},
        {"start": 0.0, "stop": d.int(1, 30) / 10, "step": 0.1},
    )
    return call(**options, repeat=d.maybe(2 if d.op == "_arange" else 1), dtype=dtype(d))


@draws("_contrib_arange_like")
def arange_like(d):
    x = tensor(d)
    return call(x, start=d.maybe(1.5), step=d.maybe(2.5), repeat=d.maybe(2), axis=d.maybe(d.axis(x.ndim)))


@draws("_linspace _npi_logspace")
def linspace(d):
    base = d.maybe(2.0) if d.op.endswith("logspace") else ABSENT
    return call(
        start=-1.0, stop=2.5, num=d.int(1, 5), endpoint=d.maybe(False), base=base, dtype=d.maybe("float64")
    )


@draws("_eye _npi_eye")
def eye(d):
    return call(N=d.int(1, 4), M=d.maybe(2, 5), k=d.int(-2, 2), dtype=dtype(d))


@draws("_npi_identity _npi_indices")
def identity(d):
    options = {"shape": [d.int(1, 3)] * 2} if d.op.endswith("identity") else {"dimensions": d.shape(1, 3)}
    return call(**options, dtype=dtype(d))


@draws("_npi_hanning _npi_hamming _npi_blackman")
def window(d):
    return call(M=d.int(1, 6), dtype=d.maybe("float64"))


def image(d, dtype):
    """Its sizes are even: MXNet's flips leave a middle row or column unwritten."""
    return d.smooth(*(2 * half for half in d.ints(2, 2, 3)), 3, low=0, high=255, dtype=dtype)


@draws("_image_to_tensor _image_flip_left_right _image_flip_top_bottom _image_crop _image_adjust_lighting")
def transform(d):
    options = {
        "crop": {"x": d.int(0, 1), "y": 1, "width": 3, "height": 2},
        "lighting": {"alpha": (0.5, -1.0, 2.0)},
    }
    x = image(d, d.choice("uint8", "float32"))
    x = np.stack([x, x[::-1]]) if d.op.endswith(("tensor", "crop")) and d.flag() else x
    return call(x, **options.get(d.op.rpartition("_")[2], {}))


@draws("_image_normalize")
def normalize(d):
    return call(
        d.values(*(2, 3, 2, 2)[d.int(0, 1) :]),
        mean=d.choice((0.5,), (1, 2, 3)),
        std=d.choice((2,), (1, 2, 4)),
    )


@draws("_image_resize")
def resize(d):
    """For bytes, OpenCV's last rounding in cubic and area resizing depends on the CPU's vectors."""
    kind, interp = d.choice("uint8", "float32"), d.int(0, 4)
    x = d.smooth(*d.shape(0, 1, 2), *d.ints(2, 4, 12), 3, low=0, high=255, dtype=kind)
    sizes = d.choice(d.ints(d.int(1, 2), 2, 15), d.ints(2, 1, 4), (x.shape[-2] // 2, x.shape[-3] // 2))
    drawn = call(x, size=sizes, keep_ratio=d.maybe(True), interp=interp).in_floats()
    return drawn.within(1) if kind == "uint8" and interp in (2, 3) else drawn
