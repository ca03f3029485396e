import numpy as np

from opregistry.backends.onnxruntime.session import Session
from opregistry.formats.paddle.lod import with_lengths
from support.built_graphs import built


def test_box_clip_takes_each_rows_image_from_the_lod():
    """The result is the one that Paddle 1.8.5 gave."""
    boxes = np.arange(24, dtype=np.float32).reshape(3, 2, 4) * 7 % 24 * 2 - 6
    feeds = {"input0": boxes, "input1": np.float32([[20, 31, 2], [25, 16, 0.75]]), "input2": np.int32([1, 2])}

    def build(g, boxes, im_info, lengths):
        return g.apply("paddle.fluid::box_clip", with_lengths(boxes, lengths), im_info)

    [clipped] = Session(built(build, feeds.values(), "onnx"))(feeds)
    assert clipped.reshape(6, 4).tolist() == [[0, 8, 15, 9], [2, 9, 15, 0], [10, 24, 20, 4], [18, 32, 0, 12], [20, 32, 6, 20], [20, 0, 14, 28]]
