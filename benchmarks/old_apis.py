"""Times a model through each old API, from a NumPy array to NumPy arrays, against `Model.run`.

    python benchmarks/old_apis.py MODEL 1x3x224x224

Each API ends in a `Model.run`. This gives the least time of that run, and the median CPU time around it.
"""

import sys
import time

import numpy as np

import opregistry


def listed(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


def mxnet_calls(model, x):
    import mxnet as mx

    [name], (graph, params) = model.input_names, map(str, model.files)
    stored = {key.partition(":")[2]: each for key, each in mx.nd.load(params).items()}
    module = mx.mod.Module(mx.sym.load(graph), [name])
    module.bind([(name, x.shape)], for_training=False)
    module.set_params(stored, stored)

    def forward():
        module.forward(mx.io.DataBatch([mx.nd.array(x)]))
        return [each.asnumpy() for each in module.get_outputs()]

    block = mx.gluon.SymbolBlock.imports(graph, name, params)
    old = mx.model.FeedForward(module.symbol, arg_params=stored, aux_params=stored, allow_extra_params=True)
    return {
        "Module": forward,
        "SymbolBlock": lambda: [each.asnumpy() for each in listed(block(mx.nd.array(x)))],
        "FeedForward": lambda: old.predict(x),
    }


def paddle_calls(model, x):
    import paddle

    [name], prefix = model.input_names, str(model.files[0].with_suffix(""))
    predictor = paddle.inference.create_predictor(paddle.inference.Config(*map(str, model.files)))

    def predict():
        predictor.get_input_handle(name).copy_from_cpu(x)
        predictor.run()
        return [predictor.get_output_handle(each).copy_to_cpu() for each in predictor.get_output_names()]

    executor, layer = paddle.static.Executor(), paddle.jit.load(prefix)
    program, _, fetches = paddle.static.load_inference_model(prefix, executor)
    return {
        "Predictor": predict,
        "Executor": lambda: executor.run(program, {name: x}, fetches),
        "jit.load": lambda: [each.numpy() for each in listed(layer(paddle.to_tensor(x)))],
    }


def caffe2_calls(model, x):
    from caffe2.python import workspace

    [name], (net, init) = model.input_names, (file.read_bytes() for file in model.files)
    predictor = workspace.Predictor(init, net)
    workspace.RunNetOnce(init)

    def run_net():
        workspace.FeedBlob(name, x)
        workspace.RunNetOnce(net)
        return workspace.FetchBlobs(model.output_names)

    return {"Predictor": lambda: predictor.run({name: x}), "RunNetOnce": run_net}


def main(path, shape, rounds="40"):
    opregistry.compat.install()
    model = opregistry.load(path)
    x = np.random.default_rng(0).random(tuple(map(int, shape.split("x"))), np.float32)
    framework = model.inspect().format.split()[0].lower()
    calls = {"Model.run": lambda: model.run({model.input_names[0]: x})}
    calls |= {"mxnet": mxnet_calls, "paddle": paddle_calls, "caffe2": caffe2_calls}[framework](model, x)
    runs, run = [], opregistry.Model.run

    def timed_run(*arguments):
        wall, cpu = time.perf_counter(), time.thread_time()
        results = run(*arguments)
        runs.append((time.perf_counter() - wall, time.thread_time() - cpu))
        return results

    opregistry.Model.run = timed_run
    for name, call in calls.items():
        runs.clear()
        added = []
        for _ in range(int(rounds)):
            start = time.thread_time()
            call()
            added.append(time.thread_time() - start - runs[-1][1])
        inside, around = min(runs)[0] * 1000, np.median(added) * 1000
        print(f"{name:12} {inside:8.2f} ms {around:+7.3f} ms {around / inside:+7.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
