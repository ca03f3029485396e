"""Changes that leave a JSON document or a protobuf message well-formed, and so get past the parser."""

import json

from google.protobuf.message import Message

NUMBERS = [0, 1, -1, 2, 3, 7, 255, 65537, 2**31 - 1, -(2**31), 10**12]
ODDITIES = [*NUMBERS, None, True, 0.5, float("nan"), "", "()", "(0, -1)", "../x", "\ud800", [], {}, [[]]]


def _places(item):
    keys = item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ()
    for key in keys:
        yield item, key
        yield from _places(item[key])


def in_json(contents, draw):
    document = json.loads(contents)
    places = list(_places(document))
    (holder, key), (donor, its_key) = draw.choice(places), draw.choice(places)
    if draw.random() < 0.15:
        del holder[key]
    else:
        number = draw.choice(NUMBERS)
        holder[key] = draw.choice(
            [draw.choice(ODDITIES), number, f"({number}, {number})", json.loads(json.dumps(donor[its_key]))]
        )
    return json.dumps(document).encode()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field.name, value
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields(inner)


def in_message(message, contents, draw):
    message.ParseFromString(contents)
    fields = list(_fields(message))
    holder, name, value = draw.choice(fields)
    texts = [each for _, _, each in fields if isinstance(each, str)]
    if isinstance(value, Message | bytes) or draw.random() < 0.1:
        holder.ClearField(name)
    elif isinstance(value, str | int | float):
        setattr(holder, name, draw.choice(texts if isinstance(value, str) else NUMBERS))
    elif isinstance(value[index := draw.randrange(len(value))], Message) or draw.random() < 0.3:
        value.append(value[index]) if draw.random() < 0.5 else value.pop(index)
    else:
        value[index] = draw.choice(texts if isinstance(value[index], str) else NUMBERS)
    return message.SerializeToString()
