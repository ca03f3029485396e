def run(graph, weights, feeds, with_layers):
    """The graph is __model__, a .pdmodel or a .json. Name the weights if they are in one file.

    A .json graph does not name its inner tensors, so --layers records none of them.
    """
    import os

    import paddle

    folder, file = os.path.split(os.path.abspath(graph))
    weights = weights and os.path.abspath(weights)
    if hasattr(paddle, "enable_static"):
        paddle.enable_static()
    if file.endswith((".pdmodel", ".json")) and hasattr(paddle, "static"):
        executor = paddle.static.Executor(paddle.CPUPlace())
        prefix = os.path.splitext(os.path.abspath(graph))[0]
        program, _, targets = paddle.static.load_inference_model(prefix, executor)
    else:
        from paddle import fluid

        executor = fluid.Executor(fluid.CPUPlace())
        program, _, targets = fluid.io.load_inference_model(folder, executor, file, weights)

    def forward(wanted):
        import numpy

        results = executor.run(program, feed=feeds, fetch_list=wanted, return_numpy=False)
        return [numpy.array(result) for result in results]

    outputs = forward(targets)
    block = program.global_block()
    if not with_layers or not hasattr(block, "vars"):
        return outputs, {}
    program = program.clone()
    block = program.global_block()
    for index in reversed(range(len(block.ops))):
        if block.ops[index].type == "fetch":
            block._remove_op(index)
    plain = [op for op in block.ops if op.type != "feed" and not op.has_attr("sub_block")]
    written = {
        name
        for op in plain
        for slot in ("Out", "Output", "Y")
        if slot in op.output_names
        for name in op.output(slot)
    }
    names = sorted(str(name) for name in written if str(block.var(name).type).endswith("_TENSOR"))
    return outputs, dict(zip(names, forward(names)))
