"""Models with LoD, and a quantised one, for Paddle 1.8: ORACLE/bin/python fluid.py OUT [NAME ...]"""

import sys

import numpy as np
from paddle import fluid
from paddle.fluid import layers
from paddle.fluid.contrib.slim import quantization
from saving import folder_for, record, without_call_stacks

EXECUTOR = fluid.Executor(fluid.CPUPlace())
RANDOM = np.random.RandomState(0)


def normal(*shape):
    return RANDOM.randn(*shape).astype("float32")


def faster_rcnn():
    image, info = fluid.data("image", [None, 3, None, None]), fluid.data("info", [None, 3])
    features, proposals, feature = [], [], image
    for stride in (4, 8):
        feature = layers.conv2d(feature, 8, 3, 4 if stride == 4 else 2, 1, act="relu")
        anchors, variances = layers.anchor_generator(
            feature, [4.0 * stride], [0.5, 1, 2], stride=[float(stride)] * 2
        )
        scores, shifts = layers.conv2d(feature, 3, 3, padding=1, act="sigmoid"), layers.conv2d(feature, 12, 1)
        proposals.append(layers.generate_proposals(scores, shifts, info, anchors, variances, 60, 15, 0.7))
        features.append(feature)
    rois = layers.collect_fpn_proposals(
        [each[0] for each in proposals], [each[1] for each in proposals], 2, 3, 40
    )
    levels, restore = layers.distribute_fpn_proposals(rois, 2, 3, 3, 24)
    crops = [layers.roi_align(features[i], levels[i], 3, 3, 0.25 / (i + 1)) for i in range(2)]
    hidden = layers.fc(layers.lod_reset(layers.gather(layers.concat(crops), restore), rois), 16, act="relu")
    boxes = rois / layers.sequence_expand(layers.slice(info, [1], [2], [3]), rois)
    deltas = layers.reshape(layers.fc(hidden, 16), [-1, 4, 4])
    decoded = layers.box_coder(boxes, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False, axis=1)
    scores = layers.fc(hidden, 4, act="softmax")
    found = layers.multiclass_nms(layers.box_clip(decoded, info), scores, 0.2, -1, 20, 0.5, False)
    feeds = [
        [normal(n, 3, *size), np.float32([[*size, 1.5]] * n)] for n, size in [(1, (64, 64)), (2, (48, 80))]
    ]
    return [image, info], [found], feeds


def crnn():
    image = fluid.data("image", [None, 1, 2, None])
    rows = layers.fc(layers.im2sequence(image, [2, 1]), 8)
    logits = layers.fc(layers.dynamic_lstm(rows, 8, is_reverse=True)[0], 4)
    return (
        [image],
        [layers.ctc_greedy_decoder(logits, 3), logits],
        [[normal(n, 1, 2, 3 + n) * 9] for n in (1, 3)],
    )


def sentiment():
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    states = layers.dynamic_gru(layers.fc(layers.embedding(words, [5, 2]), 6), 2)
    feeds = [[(RANDOM.randint(0, 5, (sum(each), 1)), each)] for each in ([2], [3, 1, 4])]
    return [words], [layers.sequence_pool(states, "max")], feeds


def detections():
    """Its output has a LoD, which no input has."""
    boxes, scores = fluid.data("boxes", [None, 4, 4]), fluid.data("scores", [None, 2, 4])
    corners = np.float32([[i, i, i + 1, i + 1] for i in range(4)])
    found = layers.multiclass_nms(boxes, scores, 0.3, 10, 10, background_label=-1)
    return [boxes, scores], [found], [[np.stack([corners] * n), normal(n, 2, 4)] for n in (1, 3)]


def summed_sequences():
    """A layer on a list of inputs writes `sum`, which keeps the LoD."""
    words = fluid.data("words", [None], "int64", lod_level=1)
    rows = fluid.embedding(words, [5, 2])
    joined = layers.fc([rows, layers.sequence_reverse(rows)], 2)
    feeds = [[(RANDOM.randint(0, 5, sum(each)), each)] for each in ([2], [3, 1, 4])]
    return [words], [joined, layers.sequence_pool(joined, "last")], feeds


def tensor_array():
    x = fluid.data("x", [None, 3])
    i, limit = layers.fill_constant([1], "int64", 0), layers.cast(layers.shape(x)[0], "int64")
    array, going = layers.array_write(x, i), layers.less_than(i, limit)
    with layers.While(going).block():
        last = layers.array_read(array, i)
        layers.increment(i)
        halved = layers.cond(layers.reduce_mean(last) > 0, lambda: last - 1, lambda: last * -2)
        layers.array_write(halved, i, array)
        layers.less_than(i, limit, cond=going)
    joined = layers.tensor_array_to_tensor(array, axis=1)[0]
    return [x], [joined, layers.array_length(array)], [[normal(n, 3)] for n in (1, 3)]


def attended(encoded, state):
    query = layers.sequence_expand(layers.fc(state, 2, bias_attr=False), encoded)
    weights = layers.sequence_softmax(layers.fc(layers.tanh(encoded + query), 1, bias_attr=False))
    return layers.sequence_pool(layers.elementwise_mul(encoded, layers.reshape(weights, [-1]), 0), "sum")


def dynamic_rnn():
    words = fluid.data("words", [None, 2], lod_level=1)
    rnn, boot = layers.DynamicRNN(), layers.sequence_pool(words, "last")
    with rnn.block():
        word, encoded = rnn.step_input(words), rnn.static_input(words)
        state = rnn.memory(boot, need_reorder=True)
        advanced = layers.tanh(word + attended(encoded, state))
        rnn.update_memory(state, advanced)
        rnn.output(advanced)
    return [words], [rnn()], [[(normal(sum(each), 2), each)] for each in ([2], [3, 1, 4, 3])]


def static_rnn():
    x, rnn = fluid.data("x", [4, None, 2]), layers.StaticRNN()
    boot = layers.reduce_mean(x, 0)
    with rnn.step():
        step, state = rnn.step_input(x), rnn.memory(boot)
        advanced = layers.fc(step + state, 2, act="tanh")
        rnn.update_memory(state, advanced)
        rnn.step_output(advanced)
    return [x], [rnn()], [[normal(4, n, 2)] for n in (1, 3)]


def beam_search():
    """As PaddleOCR's first attention head begins its two levels of LoD, and with beams that end early."""
    boot = fluid.data("boot", [None, 3])
    i, limit = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", 6)
    offsets = layers.range(0, layers.shape(boot)[0] + 1, 1, "int32")
    first = layers.fill_constant_batch_size_like(boot, [-1, 1], "int64", 0)
    first = layers.lod_append(layers.lod_reset(first, offsets), offsets)
    starts = boot, first, layers.lod_reset(layers.cast(first, "float32"), first)
    arrays, going = [layers.array_write(each, i) for each in starts], layers.less_than(i, limit)
    with layers.While(going).block():
        state, ids, scores = (layers.array_read(each, i) for each in arrays)
        state = layers.sequence_expand(state, scores) + layers.embedding(ids, [4, 3])
        odds, words = layers.topk(layers.softmax(layers.fc(layers.lod_reset(state, scores), 4) * 3), 3)
        found = layers.beam_search(ids, scores, words, odds, 2, 1, is_accumulated=False)
        layers.increment(i)
        for value, array in zip([state, *found], arrays):  # noqa: B905
            layers.array_write(value, i, array)
        layers.logical_and(layers.less_than(i, limit), layers.logical_not(layers.is_empty(found[0])), going)
    return [boot], list(layers.beam_search_decode(*arrays[1:], 2, 1)), [[normal(n, 3)] for n in (1, 12)]


def quantised():
    image = fluid.data("image", [None, 3, 16, 16])
    hidden = layers.conv2d(layers.conv2d(image, 8, 3, 2, act="relu"), 8, 3, groups=8, act="relu")
    return [image], [layers.fc(hidden, 10, act="softmax")], [[normal(n, 3, 16, 16)] for n in (4, 1)]


def frozen(program, feed):
    """Observes one batch, and then stores the weights as levels."""
    scope, place, weights = fluid.global_scope(), fluid.CPUPlace(), "channel_wise_abs_max"
    observing, testing = (
        fluid.framework.IrGraph(fluid.core.Graph(program.desc), flag) for flag in (False, True)
    )
    for graph in (observing, testing):
        quantization.QuantizationTransformPass(
            scope, place, activation_quantize_type="moving_average_abs_max", weight_quantize_type=weights
        ).apply(graph)
    EXECUTOR.run(observing.to_program(), feed)
    quantization.QuantizationFreezePass(scope, place, weight_quantize_type=weights).apply(testing)
    return testing.to_program()


def save(build):
    program, startup, folder = fluid.Program(), fluid.Program(), folder_for(build.__name__)
    startup.random_seed = 1
    with fluid.program_guard(program, startup), fluid.unique_name.guard():
        inputs, outputs, feed_sets = build()
    EXECUTOR.run(startup)
    names = [each.name for each in inputs]
    if build is quantised:
        program = frozen(program, {"image": feed_sets[0][0]})
        outputs = [program.global_block().var(each.name) for each in outputs]
    combined = None if build in (sentiment, tensor_array, detections) else "__params__"
    fluid.io.save_inference_model(str(folder), names, outputs, EXECUTOR, program, params_filename=combined)
    without_call_stacks(folder / "__model__")
    program, _, fetches = fluid.io.load_inference_model(str(folder), EXECUTOR, params_filename=combined)
    record(folder, program, names, fetches, EXECUTOR, feed_sets)


if __name__ == "__main__":
    for name in sys.argv[2:] or ["faster_rcnn", "quantised"]:
        with fluid.scope_guard(fluid.Scope()):
            save(globals()[name])
