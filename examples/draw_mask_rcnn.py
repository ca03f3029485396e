"""Draws the boxes and masks that a Caffe2 Mask R-CNN finds in a picture.

    python examples/draw_mask_rcnn.py MODEL PICTURE -o drawn.png

MODEL is Mask R-CNN2Go from Caffe2's model zoo, or one that detectron2 exported. Both take BGR pixels from
0 to 255, and `im_info`. It needs opregistry's [image] extra.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageOps

import opregistry

# A feature pyramid needs sides that its coarsest level divides.
STRIDE = 32


def detect(model, picture, shortest_side):
    """The boxes, in the picture's own pixels, with their scores, classes and masks."""
    scale = shortest_side / min(picture.size)
    width, height = (round(side * scale) for side in picture.size)
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    planes = np.pad(
        pixels[..., ::-1].transpose(2, 0, 1), [(0, 0), (0, -height % STRIDE), (0, -width % STRIDE)]
    )
    # A scale of 1 makes both kinds of model answer in the resized picture's pixels.
    outputs = model.run({"data": planes[None], "im_info": np.array([[height, width, 1]], np.float32)})
    # They differ in the order of their outputs, but the ranks tell them apart.
    scores, classes, boxes, masks = sorted(outputs, key=np.ndim)
    classes = classes.astype(int)
    return boxes / scale, scores, classes, masks[np.arange(len(classes)), classes % masks.shape[1]]


def draw(picture, box, mask, label, colour):
    left, top, right, bottom = (round(side) for side in box)
    size = max(right - left, 1), max(bottom - top, 1)
    inside = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.BILINEAR)) > 0.5
    picture.paste(colour, (left, top), Image.fromarray(inside.astype(np.uint8) * 110))
    pen = ImageDraw.Draw(picture)
    pen.rectangle((left, top, left + size[0], top + size[1]), outline=colour, width=2)
    pen.text((left + 4, top + 3), label, fill="white", stroke_width=1, stroke_fill="black")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("-o", "--out", type=Path, default=Path("drawn.png"))
    parser.add_argument("--side", type=int, default=320, help="what the picture's shorter side is scaled to")
    parser.add_argument("--threshold", type=float, default=0.5, help="the lowest score that is drawn")
    arguments = parser.parse_args()

    picture = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")
    found = detect(opregistry.load(arguments.model), picture, arguments.side)
    for index, (box, score, category, mask) in enumerate(zip(*found, strict=True)):
        if score >= arguments.threshold:
            label = f"class {category}: {score:.2f}"
            draw(picture, box, mask, label, ImageColor.getrgb(f"hsv({index * 137 % 360}, 90%, 100%)"))
            print(label, "at", box.round().astype(int).tolist())
    picture.save(arguments.out)


if __name__ == "__main__":
    main()
