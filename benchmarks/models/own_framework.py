"""Times a model in its own framework, at that framework's best setting. It runs in that environment.

python own_framework.py FRAMEWORK GRAPH WEIGHTS FEEDS.npz OUT.npz THREADS SECONDS
With 0 seconds it gives the first result and ends.
"""

import os
import sys
import time

import numpy as np


def in_paddle(graph, weights, feeds, threads):
    from paddle import inference

    for onednn in False, True:
        config = inference.Config(graph, weights)
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(threads)
        if onednn:
            config.enable_mkldnn()
        # With it, Paddle 2.6 crashes on PP-OCR's recogniser on some processors.
        config.delete_pass("self_attention_fuse_pass")
        predictor = inference.create_predictor(config)

        def run(predictor=predictor):
            for name, array in feeds.items():
                predictor.get_input_handle(name).copy_from_cpu(array)
            predictor.run()
            return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

        yield run


def in_mxnet(graph, weights, feeds, threads):
    import mxnet as mx

    stored = {name.split(":")[-1]: array for name, array in mx.nd.load(weights).items()}
    for backend in "NONE", "MKLDNN":
        os.environ["MXNET_SUBGRAPH_BACKEND"] = backend
        symbol = mx.sym.load(graph)
        executor = symbol.simple_bind(mx.cpu(), "null", **{name: x.shape for name, x in feeds.items()})
        executor.copy_params_from(stored, stored, allow_extra_params=True)
        yield lambda executor=executor: [each.asnumpy() for each in executor.forward(**feeds)]


def in_caffe2(graph, weights, feeds, threads):
    from pathlib import Path

    from caffe2.proto.caffe2_pb2 import NetDef
    from caffe2.python import workspace

    net, init = (NetDef.FromString(Path(file).read_bytes()) for file in (graph, weights))
    workspace.RunNetOnce(init)
    for name, array in feeds.items():
        workspace.FeedBlob(name, array)
    workspace.CreateNet(net)

    def run():
        for name, array in feeds.items():
            workspace.FeedBlob(name, array)
        workspace.RunNet(net.name)
        return [workspace.FetchBlob(name) for name in net.external_output]

    yield run


def main(framework, graph, weights, given, out, threads, seconds):
    settings = {"paddle": in_paddle, "mxnet": in_mxnet, "caffe2": in_caffe2}[framework]
    best, plain = np.inf, None
    for run in settings(graph, weights, dict(np.load(given)), int(threads)):
        outputs = run()
        if not float(seconds):
            return
        # MXNet's fusion gives other numbers for some networks.
        plain = plain or outputs
        if not all(np.allclose(a, b, 1e-2, 1e-2) for a, b in zip(outputs, plain)):  # noqa: B905 (Python 3.8)
            continue
        stamps = [time.perf_counter()]
        while len(stamps) < 4 or stamps[-1] - stamps[0] < float(seconds):
            run()
            stamps.append(time.perf_counter())
        if (milliseconds := 1e3 * np.median(np.diff(stamps))) < best:
            best = milliseconds
            np.savez(out, *outputs, milliseconds=best)


if __name__ == "__main__":
    main(*sys.argv[1:])
