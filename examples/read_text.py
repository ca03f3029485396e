"""Finds and reads the text in an image with PP-OCR's inference models, and no Paddle installed.

    python examples/read_text.py ch_PP-OCRv4_det_infer ch_PP-OCRv4_rec_infer page.png

It needs the [image] extra. The characters come from --characters, or from an inference.yml or a
dictionary beside the recognition model.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import yaml
from PIL import Image, ImageOps

import opregistry

LONGEST_SIDE = 960
PIXEL_THRESHOLD, BOX_THRESHOLD, UNCLIP_RATIO = 0.3, 0.6, 1.5

# The Chinese models have 6625 classes. These are the ones of ASCII, for when their dictionary is not at hand.
CHINESE_CLASSES = 6625
ASCII_CLASSES = (
    6624, 166, 1822, 5461, 4885, 1811, 2854, 1, 721, 965, 488, 3573, 34, 28, 466, 487, 26, 93, 25, 94,
    632, 631, 933, 29, 27, 1109, 32, 402, 3490, 1989, 31, 2456, 1529, 1221, 3588, 4244, 1220, 4381,
    1219, 5128, 425, 3587, 2697, 5193, 3506, 3639, 3589, 4741, 1310, 4731, 5127, 1217, 1381, 4497, 5405,
    5033, 5200, 1218, 4136, 1105, 4428, 33, 3626, 3627, 5335, 4544, 3463, 4902, 5171, 3332, 4389, 4548,
    3539, 3538, 5493, 4849, 2710, 5233, 4547, 4245, 4545, 2156, 1958, 1033, 3333, 1034, 4922, 3537,
    2993, 4546, 3316, 5489, 401, 4078, 4128,
)  # fmt: skip


def as_batch(image: Image.Image, mean: list[float], deviation: list[float]) -> np.ndarray:
    """The models were trained on BGR."""
    pixels = (np.asarray(image)[..., ::-1] / 255 - mean) / deviation
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def regions(mask: np.ndarray) -> list[np.ndarray]:
    """The (x, y) points of each connected region, found by joining the runs of neighbouring rows."""
    edges = np.argwhere(np.diff(np.pad(mask, [(0, 0), (1, 1)]), axis=1))
    runs = np.column_stack([edges[::2], edges[1::2, 1]]).tolist()
    parents = list(range(len(runs)))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    by_row: dict[int, list[int]] = {}
    for index, (row, start, stop) in enumerate(runs):
        by_row.setdefault(row, []).append(index)
        for above in by_row.get(row - 1, []):
            if runs[above][1] <= stop and start <= runs[above][2]:
                parents[root(above)] = root(index)
    points: dict[int, list[tuple[int, int]]] = {}
    for index, (row, start, stop) in enumerate(runs):
        points.setdefault(root(index), []).extend((x, row) for x in range(start, stop))
    return [np.array(each) for each in points.values()]


def grown_box(points: np.ndarray) -> np.ndarray | None:
    """The corners of the smallest tilted rectangle, clockwise from top left. Regions come shrunk."""
    angles = np.radians(sorted(np.arange(-45, 45, 0.5), key=abs))
    frames = [np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in angles]
    frame = min(frames, key=lambda each: np.ptp(points @ each, axis=0).prod())
    low, high = (points @ frame).min(0), (points @ frame).max(0)
    size = high - low
    if size.min() < 3:
        return None
    margin = UNCLIP_RATIO * size.prod() / (2 * size.sum())
    (left, top), (right, bottom) = low - margin, high + margin
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ frame.T


def detect(model: opregistry.Model, image: Image.Image) -> list[np.ndarray]:
    shrink = min(1, LONGEST_SIDE / max(image.size))
    size = [max(32, round(side * shrink / 32) * 32) for side in image.size]
    batch = as_batch(image.resize(size, Image.BILINEAR), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    scores = model.run({model.input_names[0]: batch})[0][0, 0]
    likely = [
        each
        for each in regions(scores > PIXEL_THRESHOLD)
        if scores[each[:, 1], each[:, 0]].mean() > BOX_THRESHOLD
    ]
    boxes = [box * image.size / size for each in likely if (box := grown_box(each)) is not None]
    return sorted(boxes, key=lambda box: (round(box[:, 1].mean() / 16), box[0, 0]))


def recognise(model: opregistry.Model, image: Image.Image, box: np.ndarray, height: int) -> np.ndarray:
    """For each step along the line, the probability of each class."""
    size = [max(1, round(np.linalg.norm(box[0] - box[corner]))) for corner in (1, 3)]
    line = image.transform(
        size, Image.QUAD, box[[0, 3, 2, 1]].flatten().tolist(), Image.BICUBIC, fillcolor="white"
    )
    if line.height >= 1.5 * line.width:
        line = line.rotate(90, expand=True)
    line = line.resize((max(16, round(height * line.width / line.height)), height), Image.BILINEAR)
    batch = as_batch(line, [0.5] * 3, [0.5] * 3)
    padded = np.pad(batch, [(0, 0)] * 3 + [(0, max(0, 320 - line.width))])
    return model.run({model.input_names[0]: padded})[0][0]


def alphabet(recognition: Path, given: Path | None, classes: int) -> list[str]:
    """A character for each class. Class 0 is the blank, and the last may be the space."""
    folder = recognition if recognition.is_dir() else recognition.parent
    file = given or next(
        (each for name in ("*keys*.txt", "*dict*.txt", "inference.yml") for each in folder.glob(name)), None
    )
    if file is None and classes == CHINESE_CLASSES:
        print("Without --characters, only ASCII is decoded.", file=sys.stderr)
        known = {index: chr(code) for code, index in enumerate(ASCII_CLASSES, 32) if index}
        return [known.get(index, "\N{REPLACEMENT CHARACTER}") for index in range(classes)]
    if file is None:
        raise opregistry.Error("Name the recognition model's dictionary with --characters.")
    text = file.read_text(encoding="utf-8")
    lines = (
        yaml.safe_load(text)["PostProcess"]["character_dict"]
        if file.suffix == ".yml"
        else text.rstrip("\n").split("\n")
    )
    if classes - len(lines) not in (1, 2):
        raise opregistry.Error(f"{file} has {len(lines)} characters, and the model {classes} classes.")
    return ["", *map(str, lines), " "]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("detection", "recognition", "image"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--characters", type=Path, help="the dictionary, such as ppocr_keys_v1.txt")
    parser.add_argument("--height", type=int, default=48, help="of a line of text: 32 before PP-OCRv3")
    arguments = parser.parse_args()

    detector, reader = opregistry.load(arguments.detection), opregistry.load(arguments.recognition)
    image = ImageOps.exif_transpose(Image.open(arguments.image)).convert("RGB")
    characters: list[str] = []
    for box in detect(detector, image):
        scores = recognise(reader, image, box, arguments.height)
        characters = characters or alphabet(arguments.recognition, arguments.characters, scores.shape[1])
        best = scores.argmax(1)
        kept = (best != 0) & (np.diff(best, prepend=0) != 0)
        if kept.any():
            text = "".join(characters[index] for index in best[kept])
            print(f"{box.round().astype(int).tolist()}\t{scores.max(1)[kept].mean():.2f}\t{text}")


if __name__ == "__main__":
    try:
        main()
    except (opregistry.Error, OSError) as error:
        sys.exit(str(error))
