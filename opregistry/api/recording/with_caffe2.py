def run(graph, weights, feeds, with_layers):
    """The graph is predict_net.pb or .pbtxt, and the weights are init_net.pb."""
    from caffe2.proto import caffe2_pb2
    from caffe2.python import workspace
    from google.protobuf import text_format

    def read_net(path):
        net = caffe2_pb2.NetDef()
        with open(path, "rb") as stream:
            contents = stream.read()
        if path.endswith("txt"):
            text_format.Merge(contents.decode("utf-8"), net)
        else:
            net.ParseFromString(contents)
        net.type = "simple"
        return net

    if weights:
        workspace.RunNetOnce(read_net(weights))
    for name, array in feeds.items():
        workspace.FeedBlob(name, array)
    net = read_net(graph)
    for name in net.external_input:
        if not workspace.HasBlob(name):
            workspace.CreateBlob(name)
    workspace.RunNetOnce(net)

    def fetch(name):
        blob = workspace.FetchBlob(name)
        return getattr(blob, "data", None) if isinstance(blob, tuple) else blob

    # A blob that is written several times holds its last value.
    names = {str(name) for op in net.op for name in op.output} if with_layers else ()
    layers = {}
    for name in names:
        try:
            blob = fetch(name)
        except RuntimeError:  # an output that the operator left unset
            continue
        if hasattr(blob, "dtype") and blob.dtype.kind in "fiub":
            layers[name] = blob
    return [fetch(name) for name in net.external_output or net.op[-1].output], layers
