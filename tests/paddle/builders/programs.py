"""Small models with control flow, for Paddle 2 and 3: ORACLE/bin/python programs.py OUT [NAME ...]"""

import sys

import numpy as np
import paddle
from saving import MAJOR, save_layer


class Branches(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = paddle.nn.Linear(3, 3)

    def forward(self, x):
        y = self.linear(x)
        if x.mean() > 0:
            y = paddle.concat([y, x])
            if x.max() > 1.5:
                y = y * 2
        else:
            y = y - 1
        return y


class GrowingList(paddle.nn.Layer):
    """Each turn appends another number of rows, as a detector does for each image."""

    def forward(self, x):
        rows, counts = [], []
        for i in range(paddle.shape(x)[0]):
            # Paddle 3 joins only tensors of one shape.
            kept = paddle.gather(x, paddle.nonzero(x[:, 0] >= x[i, 0])) if MAJOR == 2 else x * x[i]
            rows.append(kept)
            counts.append(paddle.shape(kept)[0:1])
        return paddle.concat(rows), paddle.concat(counts)


class Decoder(paddle.nn.Layer):
    """A loop that writes into a tensor, and may stop early."""

    def forward(self, x):
        history = paddle.zeros([paddle.shape(x)[0], 6, 3])
        i = paddle.zeros([1], "int64")
        while i < 6:
            x = paddle.tanh(x) + x
            history[:, i[0]] = x
            if x.abs().max() > 4:
                break
            i += 1
        return history, i


class StackedStates(paddle.nn.Layer):
    """A loop that only appends, twice in each turn, and may make no turn at all."""

    def forward(self, x):
        states, i = [x], paddle.full([], 2, "int64")
        while i < paddle.shape(x)[0]:
            x = paddle.tanh(x + 1)
            states.append(x)
            states.append(x * 2)
            i += 1
        return paddle.stack(states)


class EditedList(paddle.nn.Layer):
    """Reads, cuts and shortens a list whose length depends on the input."""

    def forward(self, x):
        rows = paddle.tensor.create_array("float32")
        for i in range(paddle.shape(x)[0]):
            paddle.tensor.array_write(x[i], paddle.tensor.array_length(rows), rows)
        first = paddle.tensor.array_read(rows, paddle.zeros([1], "int64"))
        copied = paddle.assign(rows)
        second, head = copied[1], paddle.concat(copied[0:2])
        return first, second, head, rows.pop(), paddle.concat(rows)


if __name__ == "__main__":
    paddle.seed(0)
    random = np.random.RandomState(0)
    feeds = [
        [random.uniform(low, high, (rows, 3)).astype("float32")]
        for rows, low, high in [(2, -1, 0.1), (4, 0, 3)]
    ]
    layers = {"branches": Branches, "growing_list": GrowingList, "decoder": Decoder}
    layers |= {"stacked_states": StackedStates} | ({"edited_list": EditedList} if MAJOR == 3 else {})
    for name in sys.argv[2:] or layers:
        save_layer(name, layers[name](), [([None, 3], "float32")], feeds)
