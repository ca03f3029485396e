"""What passes between the tool and an oracle: a line of JSON each way. Old interpreters import this too."""

import json
import os
import signal
import sys

import numpy as np


def dumps(message):
    return json.dumps(message, default=_encode, separators=(",", ":"))


def loads(line):
    return json.loads(line, object_hook=_decode)


def _encode(value):
    if isinstance(value, np.generic):
        return value.item()
    flat = value.reshape(-1)
    # Through text, a narrow float keeps its short spelling.
    values = [float(str(each)) for each in flat] if value.dtype.kind == "f" else flat.tolist()
    return {"dtype": value.dtype.name, "shape": value.shape, "values": values}


def _decode(fields):
    if set(fields) == {"dtype", "shape", "values"}:
        return np.array(fields["values"], fields["dtype"]).reshape(fields["shape"])
    return fields


def upstream(index, shape, dtype):
    """The gradient that both sides send back into the output of this index."""
    steps = np.arange(int(np.prod(shape)))
    return (((steps * 7 + index * 3) % 11 - 4.5) / 4).astype(dtype).reshape(shape)


# With this variable set, each call runs in a child of its own. Bad input often corrupts a framework's heap.
ISOLATE = "OPREGISTRY_ORACLE_ISOLATE"
CRASH = {"refusal": "the oracle crashed or hung; set OPREGISTRY_ORACLE_LOG=1 to see why"}


def serve(run):
    """A worker's main loop. `run(op, inputs, attributes, wanted, **options)` returns (outputs, gradients).

    `wanted` lists the inputs to differentiate, counted with lists flattened, and `gradients` has an array
    for each, or None where the framework has no gradient. Every float output gets its `upstream` gradient.
    """
    # Frameworks print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def reply(line):
        call = loads(line)
        try:
            outputs, gradients = run(
                call["op"], call["inputs"], call["attributes"], call["wanted"], **call["options"]
            )
            answer = dumps({"outputs": outputs, "gradients": gradients})
        except Exception as error:
            answer = dumps({"refusal": " ".join(str(error).split())[-400:] or type(error).__name__})
        print(answer, file=answers, flush=True)

    for line in sys.stdin:
        if ISOLATE not in os.environ:
            reply(line)
        elif not os.fork():
            signal.alarm(20)
            reply(line)
            os._exit(0)
        elif os.wait()[1]:
            print(dumps(CRASH), file=answers, flush=True)
