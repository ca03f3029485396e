"""Text matching, recommendation and graphs, and operators that read a tensor's memory."""

import numpy as np

from differential.draw import call
from differential.paddle.spellings import draws


@draws("match_matrix_tensor", dtypes=())
def match_matrix(d):
    heights, widths, count = d.ints(2, 1, 3), d.ints(2, 1, 3), d.int(1, 2)
    inputs = d.smooth(sum(heights), 3), d.smooth(sum(widths), 3), d.smooth(3, count, 3)
    return call(*inputs, dim_t=count, lod=heights + widths)


def planes(d):
    """Two channels, the inputs whose LoDs give their sizes, and all three LoDs."""
    heights, widths = d.ints(2, 1, 4), d.ints(2, 1, 4)
    sizes = [2 * height * width for height, width in zip(heights, widths, strict=True)]
    return [d.smooth(sum(each), 1) for each in (sizes, heights, widths)], [*sizes, *heights, *widths]


@draws("", "var_conv_2d", dtypes=())
def convolution(d):
    (inputs, lod), (height, width) = planes(d), d.ints(2, 1, 3)
    geometry = {"kernel_h": height, "kernel_w": width, "stride_h": d.int(1, 2), "stride_w": d.int(1, 2)}
    return call(
        *inputs, d.smooth(3, 2 * height * width), lod=lod, channels=2, filters=3, **geometry
    ).differentiating(0, 3)


@draws("", "sequence_topk_avg_pooling", ["1.8"], dtypes=())
def pooling(d):
    inputs, lod = planes(d)
    return call(*inputs, lod=lod, channel_num=2, topks=d.choice([1, 3], [2])).differentiating(0)


@draws("", "filter_by_instag", ["1.8"])
def filtered(d):
    is_lod, tags = d.flag(), d.ints(3, 1, 2)
    rows = d.ints(3, 1, 2) if is_lod else (1, 1, 1)
    inputs = d.smooth(sum(rows), 2), d.whole(sum(tags), 1, low=0, high=4), d.whole(2, low=0, high=4)
    return (
        call(*inputs, lod=rows + tags, is_lod=is_lod, out_val_if_empty=3)
        .differentiating()
        .using(outputs=[0, 1, 2])
    )


@draws("reindex_graph", "graph_reindex", ["2.6"])
def renumbered(d):
    counts = d.whole(3, low=1, high=3, dtype="int32")
    return call(d.rng.permutation(9)[:3], d.whole(counts.sum(), low=0, high=8), counts).using(
        outputs=[0, 1, 2]
    )


@draws("", "tree_conv", ["1.8"])
def tree(d):
    edges = np.int32([[(d.int(1, child - 1), child) for child in range(2, 7)] for _ in range(2)])
    return call(d.smooth(2, 6, 2), edges, d.smooth(2, 3, 2, 2), max_depth=d.int(1, 3)).differentiating(2)


@draws("hash")
def hashed(d):
    ids = d.whole(3, d.choice(1, 2, 3, 5, 9), low=-99, high=2**31 - 1, dtype=d.choice("int32", "int64"))
    return call(ids, num_hash=d.int(1, 3), mod_by=d.choice(7, 100000)).using(in_program=True, exactly=True)


@draws("lookup_table_dequant", dtypes=())
def quantised_table(d):
    return call(
        d.smooth(4, 4), d.whole(2, 3, 1, low=0, high=3), padding_idx=d.choice(-1, 1)
    ).differentiating()


@draws("view_dtype", "", dtypes=())
def reinterpreted(d):
    source, target = (d.choice("float32", "float64", "int32", "int64", "uint8") for _ in range(2))
    x = np.abs(d.values(2, 8) * 20) if source == "uint8" else d.values(2, 8) * 20
    return call(x.astype(source), dtype=target).differentiating().within(1e-300).using(views=True)


def by_rows(d):
    """Index tensors for the first two axes of [3, 4, 2], as eager indexing describes them."""
    places = d.rng.permutation(12)[:3]
    attributes = {"input_dims": [3, 2], "input_strides": [0, 1], "index_dims": [3, 4, -1, 3, 1, -1, 1, 1]}
    attributes |= {"index_stride": [32, 8], "index_strides": [32, 8], "slice_offset": 0}
    return [places[:, None] // 4, places[:, None] % 4 - 4 * d.flag()], attributes


@draws("index_elementwise_get index_elementwise_put index_elementwise_put_with_tensor", "", dtypes=())
def indexed(d):
    index, attributes = by_rows(d)
    if d.op.endswith("tensor"):
        return call(d.smooth(3, 4, 2), index, d.smooth(3, 2), **attributes).differentiating()
    return call(d.smooth(3, 4, 2), index, value=1.5, **attributes).differentiating().using(exactly=True)


@draws("as_strided view_shape view_slice index_select_strided", "", dtypes=())
def viewed(d):
    attributes = {
        "dims": [2, 6],
        "stride": [d.int(0, 3), 1],
        "offset": 4 * d.int(0, 2),
        "begin_idx": 1,
        "end_idx": 3,
    }
    return (
        call(d.smooth(4, 3), index=d.int(0, 2), axis=d.int(0, 1), **attributes)
        .differentiating()
        .using(views=True)
    )
