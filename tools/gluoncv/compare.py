"""Compares opregistry with the real MXNet on GluonCV networks with random weights, one at a time.

    OPREGISTRY_ORACLES=DIR python tools/gluoncv/compare.py [NAME ...] [--via run standard torch]

DIR/mxnet is an environment with MXNet 1.9.1 and GluonCV 0.10.5.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import opregistry

RTOL, ATOL_OF_LARGEST = 1e-3, 1e-4
# Detections whose scores in MXNet are this close, relatively, are in an order that rounding chose.
TIED = 1e-6

FEW = {"classes": 10}
BASE = {"pretrained_base": False}
SEGMENTER = BASE | {"crop_size": 48}


def image(size):
    return [1, 3, size, size]


# A name in the model zoo, the input's shape, and options.
NETWORKS = {
    "alexnet": (image(67), FEW),
    "vgg11_bn": (image(32), FEW),
    "squeezenet1.0": (image(224), FEW),
    "googlenet": (image(224), FEW),
    "densenet121": (image(224), FEW),
    "darknet53": (image(64), FEW),
    "mobilenetv2_0.5": (image(64), FEW),
    "mobilenetv3_large": (image(64), FEW),
    "resnet34_v2": (image(64), FEW),
    "resnet50_v1d_0.11": (image(65), {}),
    "resnet50_v1s": (image(64), FEW),
    "resnext50_32x4d": (image(64), FEW),
    "se_resnet18_v1": (image(64), FEW),
    "se_resnext50_32x4d": (image(64), FEW),
    "resnest14": (image(64), FEW),
    "cifar_wideresnet16_10": (image(32), {}),
    "cifar_resnext29_32x4d": (image(32), {}),
    "cifar_residualattentionnet56": (image(32), {}),
    "nasnet_4_1056": (image(224), FEW),
    "dla34": (image(224), FEW),
    "hrnet_w18_small_v1_c": (image(64), FEW),
    "xception": (image(65), FEW),
    "inceptionv3": (image(299), FEW),
    "simple_pose_resnet18_v1b": (image(64), BASE),
    "mobile_pose_mobilenetv3_small": (image(64), BASE),
    "alpha_pose_resnet101_v1b_coco": (image(64), BASE),
    "fcn_resnet50_voc": (image(48), SEGMENTER),
    "psp_resnet50_ade": (image(48), SEGMENTER),
    "deeplab_resnest50_ade": (image(48), SEGMENTER),
    "fastscnn_citys": (image(64), {"height": 64, "width": 64}),
    "icnet_resnet50_mhpv1": (image(64), BASE | {"crop_size": 64}),
    "danet_resnet50_citys": (image(48), SEGMENTER),
    "ssd_512_resnet18_v1_voc": (image(96), BASE),
    "ssd_300_vgg16_atrous_voc": (image(272), BASE),
    "yolo3_mobilenet0.25_voc": (image(96), BASE),
    "center_net_resnet18_v1b_voc": (image(64), BASE),
    "center_net_resnet18_v1b_dcnv2_voc": (image(64), BASE),
    "faster_rcnn_fpn_resnet50_v1b_coco": (image(64), BASE),
    "mask_rcnn_resnet18_v1b_coco": (image(96), BASE | {"rcnn_max_dets": 10, "rpn_test_post_nms": 20}),
    "i3d_resnet50_v1_kinetics400": ([1, 3, 8, 32, 32], BASE),
    "i3d_nl5_resnet50_v1_kinetics400": ([1, 3, 8, 64, 64], BASE),
    "r2plus1d_resnet18_kinetics400": ([1, 3, 4, 32, 32], BASE),
    "p3d_resnet50_kinetics400": ([1, 3, 16, 32, 32], BASE),
    "slowfast_4x16_resnet50_kinetics400": ([1, 3, 36, 32, 32], BASE),
    "monodepth2_resnet18_kitti_stereo_640x192": (image(64), BASE),
}


def outputs_by(route, model, feeds):
    if route == "run":
        return model.run(feeds)
    if route == "standard":
        import onnxruntime

        return onnxruntime.InferenceSession(model.to_onnx(feeds).SerializeToString()).run(None, feeds)
    import torch

    with torch.no_grad():
        results = model.to_torch(feeds)(torch.tensor(feeds["data"]))
    return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]


def error_of(got, want):
    """The largest error, as a share of the tolerance."""
    allowed = RTOL * np.abs(want) + ATOL_OF_LARGEST * np.abs(want).max() + 1e-30
    return float(np.nan_to_num(np.abs(got - want) / allowed, nan=np.inf).max())


def in_order_of(expected, outputs):
    """A detector's classes, scores and boxes, with each tied row moved to where MXNet has it."""
    want, got = (np.concatenate(each[:3], -1)[0] for each in (expected, outputs))
    order, allowed = np.arange(len(want)), RTOL * np.abs(want).max(0)
    misplaced = np.flatnonzero((np.abs(got - want) > allowed).any(1))
    free = set(misplaced)
    for row in misplaced:
        tied = [other for other in free if abs(want[other, 1] - want[row, 1]) <= TIED * abs(want[row, 1])]
        if not tied:
            return outputs
        order[row] = min(tied, key=lambda other: np.abs(got[other] - want[row]).max())
        free.remove(order[row])
    return [each[:, order] for each in outputs]


def compare(folder, routes):
    with np.load(Path(folder, "recording.npz")) as recording:
        feeds = {"data": recording["data"]}
        expected = [recording[f"arr_{index}"] for index in range(len(recording) - 1)]
    assert all(np.isfinite(each).all() for each in expected), "MXNet's output is not finite"
    assert any(each.min() < each.max() for each in expected), "MXNet's output is constant"
    model, worst = opregistry.load(folder), 0.0
    others = model.run({"data": -feeds["data"]})
    assert max(map(error_of, others, expected)) > 10, "the outputs hardly depend on the input"
    for route in routes:
        outputs = outputs_by(route, model, feeds)
        if [each.shape[2:] for each in expected[:3]] == [(1,), (1,), (4,)]:
            outputs = in_order_of(expected, outputs)
        for got, want in zip(outputs, expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{route} gives {got.dtype}{got.shape}"
            worst = max(worst, error_of(got, want))
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--via", nargs="+", choices=["run", "standard", "torch"], default=["run"])
    arguments = parser.parse_args()
    names, matched = arguments.names or list(NETWORKS), 0
    python = Path(os.environ["OPREGISTRY_ORACLES"], "mxnet/bin/python")
    command = [python, "-I", Path(__file__).with_name("export.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as exporter:
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                print(json.dumps([folder, name, *NETWORKS[name]]), file=exporter.stdin, flush=True)
                answer = exporter.stdout.readline().strip()
                try:
                    assert answer == "exported", f"MXNet did not export it: {answer}"
                    error = compare(folder, arguments.via)
                    matched += error <= 1
                    verdict = f"{'matches' if error <= 1 else 'DIFFERS'}, at {error:.2g} of the tolerance"
                except (AssertionError, opregistry.Error) as failure:
                    verdict = f"FAILED: {failure}"
            print(f"{name}: {verdict}", flush=True)
    print(f"{matched} of {len(names)} match")
    return int(matched < len(names))


if __name__ == "__main__":
    sys.exit(main())
