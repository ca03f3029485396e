"""Making, reshaping, slicing and indexing tensors."""

from functools import partial

import numpy as np

from differential.draw import ABSENT, call
from differential.paddle import spellings

NEW = ("2.6",)
DTYPES = ("float32", "float64", "int32", "int64", "bool")

draws = partial(spellings.draws, dtypes=DTYPES[1:])


@draws("full full_with_tensor", "fill_constant")
def full(d):
    text = d.maybe("7", "-0.25", "16777217")
    return call(shape=d.shape(), value=d.choice(0.0, 2.5, -1.5), str_value=text, dtype=d.choice(*DTYPES))


@draws("full_like fill", "fill_any_like")
def full_like(d):
    return call(d.values(*d.shape()), value=d.choice(0.0, 2.5), dtype=d.maybe(*DTYPES[:4])).differentiating()


@draws("full_batch_size_like", "fill_constant_batch_size_like")
def batch_size_like(d):
    places = {"input_dim_idx": d.int(0, 1), "output_dim_idx": d.int(0, 1)}
    return call(d.values(3, 4), shape=(1, 2), value=1.5, dtype="float32", **places).differentiating()


@draws("arange range_v2", "range")
def arange(d):
    dtype = d.choice("float32", "int32", "int64")
    bounds = d.choice((0, 7, 2), (5, -3, -1.5), (1, 9.5, 1))
    return call(*(np.array([each]).astype(dtype) for each in bounds), dtype=dtype).differentiating()


@draws("eye")
def eye(d):
    return call(num_rows=d.int(1, 3), num_columns=d.choice(-1, 2, 4), dtype=d.choice(*DTYPES[:4]))


@draws("tril_indices triu_indices", eras=NEW)
def triangle_indices(d):
    return call(rows=3, cols=4, row=3, col=4, offset=d.int(-2, 2), dtype="int64")


@draws("cast", "cast transfer_dtype", dtypes=())
def cast(d):
    source = d.choice(*DTYPES)
    return call(d.values(5).astype(source), in_dtype=source, dtype=d.choice(*DTYPES))


@draws("shape numel is_empty assign", "shape size is_empty assign fill_zeros_like")
def of_any(d):
    return call(d.values(*d.shape()))


@draws("reshape", "reshape reshape2")
def reshape(d):
    return call(d.values(2, 3, 4), shape=d.choice((0, -1), (-1,), (4, 0, 2), (0, 0, 2, -1), (24, 1)))


@draws("flatten", "flatten_contiguous_range flatten flatten2")
def flatten(d):
    first = d.int(0, 3)
    return call(
        d.values(*d.shape(4)), start_axis=first, stop_axis=d.choice(-1, d.int(first, 3)), axis=d.int(0, 4)
    )


@draws("squeeze", "squeeze squeeze2")
def squeeze(d):
    shape = d.shape(largest=2)
    axes = [axis for axis in d.axes(len(shape), least=0) if d.era != "1.8" or shape[axis] == 1]
    return call(d.values(*shape), axis=axes)


@draws("", "flatten2", ["2.6"])
def flatten_a_number(d):
    return call(d.values(), axis=0).using(exactly=True)


@draws("unsqueeze", "unsqueeze unsqueeze2")
def unsqueeze(d):
    return call(d.values(2, 3), axis=d.ints(d.int(1, 3), -3, 2))


@draws("transpose", "transpose transpose2")
def transpose(d):
    shape = d.shape()
    return call(d.values(*shape), perm=d.axes(len(shape), len(shape), negative=d.era != "1.8"))


@draws("concat stack")
def join(d):
    shape = d.shape()
    return call([d.values(*shape) for _ in range(d.int(1, 3))], axis=d.axis(len(shape)))


def split_axis(d):
    """Paddle 3's own wrappers never pass on a negative one. Nor do 1.8's, whose split aborts on it."""
    return d.axis(2) % 2 if d.era == "3" or (d.op, d.era) == ("split", "1.8") else d.axis(2)


@draws("split")
def split(d):
    sections = d.choice((2, 4), (1, -1, 2), (6,))
    axis = split_axis(d)
    # Paddle 2.4's kernel leaves a negative axis to its Python side.
    return call(d.values(6, 6), sections=sections, axis=axis).using(counts=len(sections), exactly=axis < 0)


@draws("split_with_num unstack unbind", "split unstack unbind")
def equal_parts(d):
    return call(d.values(3, 3), num=3, axis=split_axis(d)).using(counts=3)


@draws("tile", "tile expand")
def tile(d):
    return call(d.values(2, 3), repeat_times=d.ints(2 if d.op == "expand" else d.int(1, 3), 1, 3))


@draws("expand", "expand_v2", NEW)
def expand(d):
    return call(d.values(2, 1), shape=d.choice((2, 3), (-1, 3), (3, -1, -1), (1, 2, 4)))


@draws("expand_as", "expand_as expand_as_v2")
def expand_as(d):
    return call(d.values(2, 1), d.values(2, 3), target_shape=(2, 3)).differentiating(0)


@draws("meshgrid")
def meshgrid(d):
    return call([d.values(d.int(1, 3)) for _ in range(3)]).using(counts=3)


@draws("broadcast_tensors", eras=NEW)
def broadcast_tensors(d):
    return call([d.values(2, 1, 3), d.values(4, 1)]).using(counts=2)


@draws("flip reverse roll")
def flip(d):
    shape = d.shape()
    axes = d.axes(len(shape))
    named = {"dims" if d.era == "1.8" and d.op != "reverse" else "axis": axes}
    return call(d.values(*shape), shifts=d.ints(len(axes), -5, 5), **named)


@draws("repeat_interleave", eras=NEW)
def repeat(d):
    return call(d.values(2, 3), repeats=d.int(1, 3), axis=d.axis(2))


@draws("repeat_interleave_with_tensor_index", "repeat_interleave", NEW)
def repeat_each(d):
    return call(d.values(3, 3), d.whole(3, low=1, high=3), axis=d.int(0, 1))


@draws("partial_concat partial_sum")
def partial_columns(d):
    return call([d.values(2, 5), d.values(2, 5)], start_index=d.int(0, 2), length=d.choice(-1, 2))


def index(d, *shape, size=3):
    return d.whole(*shape, low=0, high=size - 1, dtype=d.choice("int32", "int64"))


@draws("gather index_select")
def gather(d):
    shape = d.choice((4,), (4, 1)) if d.op == "gather" else (4,)
    drawn = call(d.values(3, 3, 3), index(d, *shape), axis=ABSENT if d.era == "1.8" else d.int(0, 2))
    # Paddle 2.6's gradient is wrong along a later axis.
    misleads = (d.op, d.era) == ("gather", "2.6") and drawn.attributes["axis"] > 0
    return drawn.differentiating() if misleads else drawn


@draws("gather_nd")
def gather_nd(d):
    return call(d.values(3, 3, 3), index(d, *d.shape(0, 2), d.int(1, 3)))


@draws("index_sample take_along_axis")
def along_axis(d):
    return call(d.values(3, 3), index(d, 3, 3), axis=d.int(0, 1))


@draws("put_along_axis", eras=NEW)
def put_along_axis(d):
    how = d.choice("assign", "add", "mul", "mean", "amax", "amin")
    drawn = call(
        d.smooth(3, 3), index(d, 3, 3), d.smooth(3, 3), axis=d.int(0, 1), reduce=how, include_self=d.flag()
    )
    return drawn.differentiating()


@draws("scatter")
def scatter(d):
    overwrite = d.flag()
    rows = d.rng.permutation(4)[:3] if overwrite else index(d, 3, size=4)
    return call(d.values(4, 2), rows, d.values(3, 2), overwrite=overwrite)


@draws("scatter_nd_add")
def scatter_nd_add(d):
    depth = d.int(1, 3)
    return call(d.values(3, 3, 3), index(d, 4, depth), d.values(4, *[3] * (3 - depth)))


@draws("index_add", eras=NEW)
def index_add(d):
    return call(d.values(3, 3), index(d, 3), d.values(3, 3), axis=d.axis(2))


@draws("index_put", eras=NEW)
def index_put(d):
    if d.flag():
        return call(d.values(3, 3), [d.values(3) > -1], d.values(3), accumulate=d.flag())
    return call(
        d.values(3, 3), [d.rng.permutation(3), d.whole(3, low=-3, high=2)], d.values(3), accumulate=d.flag()
    )


@draws("masked_select", eras=NEW)
def masked_select(d):
    return call(d.values(3, 4), d.values(3, 4) > 0)


@draws("nonzero", "where_index")
def nonzero(d):
    return call(d.values(*d.shape()) > -1)


@draws("multiplex")
def multiplex(d):
    return call([d.values(3, 2) for _ in range(3)], d.whole(3, 1, low=0, high=2, dtype="int32"))


@draws("tdm_child")
def tdm_child(d):
    ids, tree = d.whole(2, 3, low=0, high=4), d.whole(5, 6, low=0, high=4, dtype="int32")
    return call(ids, tree, child_nums=d.int(1, 3), dtype=d.choice("int32", "int64")).using(outputs=[0, 1])


@draws("embedding embedding_with_scaled_gradient", "lookup_table_v2")
@draws("", "embedding_with_scaled_gradient", ["3"])
def embedding(d):
    return call(d.whole(2, 3, low=0, high=3), d.values(4, 2), padding_idx=d.choice(-1, 1))


@draws("", "lookup_table")
def lookup_table(d):
    return call(d.values(4, 2), d.whole(2, 3, 1, low=0, high=3), padding_idx=d.choice(-1, 1))


@draws("one_hot", "one_hot one_hot_v2")
def one_hot(d):
    return call(d.whole(2, 3, 1, low=0, high=3), num_classes=4)


@draws("shard_index")
def shard_index(d):
    return call(d.whole(6, 1, low=0, high=9), index_num=10, nshards=3, shard_id=d.int(0, 2), ignore_value=-2)


@draws("sequence_mask")
def sequence_mask(d):
    return call(d.whole(3, low=1, high=4), max_len=d.choice(-1, 5), out_dtype=d.choice("int64", "float32"))


@draws("tril triu", "tril_triu")
def triangle(d):
    return call(d.values(*d.shape(2)).astype(d.choice(*DTYPES)), diagonal=d.int(-2, 2), lower=d.flag())


@draws("diagonal trace diag_embed")
def diagonal(d):
    first, second = d.axes(3, 3)[:2]
    names = ("dim1", "dim2") if d.op == "diag_embed" or d.era == "1.8" else ("axis1", "axis2")
    return call(d.values(3, 4, 2), offset=d.int(-1, 1), **dict(zip(names, (first, second), strict=True)))


@draws("diag", "diag diag_v2")
def diag(d):
    shape = (3,) if d.era == "1.8" else d.choice((3,), (3, 4))
    return call(d.values(*shape), offset=d.int(-1, 1), padding_value=d.choice(0.0, 1.5))


@draws("fill_diagonal", eras=NEW)
def fill_diagonal(d):
    return call(d.values(d.choice(3, 7), 3), value=9.0, offset=d.int(-1, 1), wrap=d.flag())


@draws("fill_diagonal_tensor", eras=NEW)
def fill_diagonal_tensor(d):
    if d.flag():
        return call(d.values(3, 4), d.values(1, 3), offset=d.int(0, 1), dim1=0, dim2=1).differentiating(0)
    return call(d.values(3, 2, 4), d.values(2, 3), offset=d.int(0, 1), dim1=0, dim2=2).differentiating(0)
