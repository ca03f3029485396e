def run(graph, weights, feeds, with_layers):
    """The graph is PREFIX-symbol.json, and the weights are PREFIX-NNNN.params."""
    import os

    import mxnet as mx

    # From 1.6 on, MKL-DNN fuses layers by default, and then cannot give the inner tensors.
    if [int(part) for part in mx.__version__.split(".")[:2]] >= [1, 6]:
        os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
    symbol = mx.sym.load(graph)
    stored = mx.nd.load(weights) if weights else {}
    arrays = {name[4:] if name[:4] in ("arg:", "aux:") else name: array for name, array in stored.items()}
    arrays.update((name, mx.nd.array(array, dtype=array.dtype)) for name, array in feeds.items())

    def forward(heads):
        names = heads.list_arguments()
        shapes = heads.infer_shape(**{name: arrays[name].shape for name in names if name in arrays})[0]
        missing = [name for name in names if name not in arrays and "label" not in name]
        if missing:
            raise SystemExit("Neither the weights nor the inputs hold " + ", ".join(missing))
        given = [arrays[name] if name in arrays else mx.nd.zeros(shape) for name, shape in zip(names, shapes)]
        states = [arrays[name] for name in heads.list_auxiliary_states()]
        executor = heads.bind(mx.cpu(), given, aux_states=states, grad_req="null")
        executor.forward(is_train=False)
        return [output.asnumpy() for output in executor.outputs]

    if not with_layers:
        return forward(symbol), {}
    inner = symbol.get_internals()
    names = inner.list_outputs()
    # Gluon gives many nodes one name, and such a name identifies nothing.
    chosen = [index for index, name in enumerate(names) if "_output" in name and names.count(name) == 1]
    results = forward(mx.sym.Group([inner[index] for index in chosen]))
    return forward(symbol), {names[index]: result for index, result in zip(chosen, results)}
