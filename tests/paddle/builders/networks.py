"""A Faster R-CNN and quantised classifiers, for Paddle 2 and 3: ORACLE/bin/python networks.py OUT"""

import numpy as np
import paddle
from paddle import nn
from paddle.quantization import QAT, QuantConfig
from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver
from paddle.vision import ops
from saving import MAJOR, folder_for, record_saved, save_layer

CLASSES, WIDTH, STRIDES = 3, 8, (4, 8, 16)


def nms(boxes, scores, counts):
    attributes = {"score_threshold": 0.2, "nms_top_k": -1, "keep_top_k": 20, "nms_threshold": 0.5}
    attributes |= {"normalized": False, "nms_eta": 1.0, "background_label": CLASSES}
    if MAJOR == 3:
        rows, _, kept = paddle._C_ops.multiclass_nms3(boxes, scores, counts, *attributes.values())
        return rows, kept
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    rows, index, kept = map(helper.create_variable_for_type_inference, ("float32", "int32", "int32"))
    inputs = {"BBoxes": boxes, "Scores": scores, "RoisNum": counts}
    outputs = {"Out": rows, "Index": index, "NmsRoisNum": kept}
    helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=attributes)
    return rows, kept


def anchors_of(feature, stride):
    height, width = paddle.shape(feature)[2], paddle.shape(feature)[3]
    ys, xs = paddle.meshgrid(
        *(paddle.arange(0, size * stride, stride).astype("float32") for size in (height, width))
    )
    centres = paddle.stack([xs, ys, xs, ys], -1).reshape([-1, 1, 4])
    cell = paddle.assign(np.float32([[-2, -2, 2, 2], [-3, -1, 3, 1], [-1, -3, 1, 3]]) * stride)
    return (centres + cell).reshape([-1, 4])


class FasterRCNN(nn.Layer):
    """Laid out as PaddleDetection exports one: proposals are made image by image, in a loop."""

    def __init__(self):
        super().__init__()
        self.stages = nn.LayerList(
            nn.Sequential(nn.Conv2D(inputs, WIDTH, 3, stride, 1), nn.BatchNorm2D(WIDTH), nn.ReLU())
            for inputs, stride in [(3, 4), (WIDTH, 2), (WIDTH, 2)]
        )
        self.objectness, self.shifts = nn.Conv2D(WIDTH, 3, 3, padding=1), nn.Conv2D(WIDTH, 12, 1)
        self.hidden = nn.Linear(WIDTH * 9, 16)
        self.classes, self.deltas = nn.Linear(16, CLASSES + 1), nn.Linear(16, 4 * CLASSES + 4)

    def pyramid(self, image):
        fine = self.stages[0](image)
        middle = self.stages[1](fine)
        coarse = self.stages[2](middle)
        middle = middle + nn.functional.interpolate(coarse, scale_factor=2)
        return [fine + nn.functional.interpolate(middle, scale_factor=2), middle, coarse]

    def proposal_head(self, feature, stride):
        return self.objectness(feature), self.shifts(feature) / 8, anchors_of(feature, stride)

    def forward(self, image, image_shape):
        features = self.pyramid(image)
        heads = [self.proposal_head(features[i], STRIDES[i]) for i in range(3)]
        proposals, counts = [], []
        for i in range(paddle.shape(image)[0]):
            found = [
                ops.generate_proposals(
                    *(
                        scores[i : i + 1],
                        shifts[i : i + 1],
                        image_shape[i : i + 1],
                        anchors,
                        paddle.ones_like(anchors),
                    ),
                    pre_nms_top_n=60,
                    post_nms_top_n=15,
                    nms_thresh=0.7,
                    return_rois_num=True,
                )
                for scores, shifts, anchors in heads
            ]
            best = paddle.topk(paddle.concat([each[1] for each in found]).flatten(), 20)[1]
            proposals.append(paddle.gather(paddle.concat([each[0] for each in found]), best))
            counts.append(paddle.shape(best)[0:1].astype("int32"))
        rois, counts = paddle.concat(proposals), paddle.concat(counts)
        levels, restore, level_counts = ops.distribute_fpn_proposals(rois, 2, 4, 3, 24, rois_num=counts)
        crops = [ops.roi_align(features[i], levels[i], level_counts[i], 3, 1 / STRIDES[i]) for i in range(3)]
        hidden = nn.functional.relu(self.hidden(paddle.gather(paddle.concat(crops), restore).flatten(1)))
        deltas = self.deltas(hidden).reshape([-1, CLASSES + 1, 4])
        boxes = ops.box_coder(rois, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False, axis=1)
        return nms(boxes, nn.functional.softmax(self.classes(hidden)), counts)


def classifier():
    return nn.Sequential(
        *(nn.Conv2D(3, 8, 3, 2), nn.ReLU(), nn.Conv2D(8, 8, 3, groups=8), nn.ReLU6(), nn.Conv2D(8, 16, 1)),
        *(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(16, 10), nn.Softmax()),
    )


def quantised(images):
    # Paddle 3 cannot convert its own quanter, which has no zero point.
    paddle.quantization.quanters.abs_max.FakeQuanterWithAbsMaxObserverLayer.zero_points = lambda self: 0.0
    quanter = FakeQuanterWithAbsMaxObserver()
    trainer = QAT(QuantConfig(activation=quanter, weight=quanter))
    model = trainer.quantize(classifier())
    model(paddle.to_tensor(images[0][0]))
    shapes, converted = [([4, 3, 16, 16], "float32")], trainer.convert(model)
    converted.eval()
    eager = [converted(paddle.to_tensor(batch)).numpy() for [batch] in images]
    save_layer("quantize_linear", converted, shapes, images)
    if MAJOR == 3:
        save_layer("fake_quantize", model, shapes, images)
        # Its executor quantises again for dequantize_linear, so the layer is the reference.
        for index, ([batch], result) in enumerate(zip(images, eager, strict=True)):
            np.savez(
                folder_for("quantize_linear") / f"recording{index}.npz", **{"in:x0": batch, "out:0": result}
            )


def fake_quantised(images):
    trainer = paddle.quantization.ImperativeQuantAware(weight_quantize_type="channel_wise_abs_max")
    model, folder = trainer.quantize(classifier()), folder_for("fake_quantize")
    model(paddle.to_tensor(images[0][0]))
    model.eval()
    trainer.save_quantized_model(
        model, str(folder / "model"), [paddle.static.InputSpec([None, 3, 16, 16], name="x0")]
    )
    record_saved(folder, images)


if __name__ == "__main__":
    paddle.seed(0)
    random = np.random.RandomState(0)
    batches = [
        [random.randn(count, 3, *size).astype("float32"), np.float32([size] * count)]
        for count, size in [(1, (64, 64)), (3, (48, 80))]
    ]
    save_layer(
        "faster_rcnn", FasterRCNN(), [([None, 3, None, None], "float32"), ([None, 2], "float32")], batches
    )
    small = [[random.randn(count, 3, 16, 16).astype("float32")] for count in (4, 4)]
    quantised(small)
    if MAJOR == 2:
        fake_quantised(small)
