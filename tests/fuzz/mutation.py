"""Changes one value inside a msgpack or JSON document. Byte flips alone rarely get past the parser."""

import copy
import json
from contextlib import suppress

import msgpack

ODD = [
    *(None, True, False, "", "\0", "a" * 500, "\N{EM DASH}", [], {}, [[]], [0], [-1], [1, 1], [2**31, 2**31]),
    *(-(2**63), -2, -1, 0, 1, 2, 3, 7, 255, 65_535, 65_536, 2**31, 2**32, 10**12, 2**62, 2**64 - 1),
    *(0.0, -0.0, 0.5, 1.0, -1.0, 1e-320, 1e38, 1e308, float("inf"), float("nan")),
]
ODD_BYTES = [b"", bytes(1), bytes(4), bytes(16), bytes(32), b"\xff" * 32, bytes(64)]


def _slots(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from _slots(value[key])


def _near(value, random):
    if isinstance(value, bytes | str | list) and value:
        cut = random.choice([1, 4, 16, 32, len(value) // 2])
        return random.choice([value[cut:], value[:-cut], value + value[-cut:], value[cut:] + value[:cut]])
    return random.choice([value + 1, value - 1, value * 2, -value]) if type(value) in (int, float) else value


def mutate_value(data, random, words=()):
    """`words` are names that the format knows. Raises ValueError if `data` cannot be mutated this way."""
    textual = data.startswith(b"{")
    try:
        document = json.loads(data) if textual else msgpack.unpackb(data)
        slots = list(_slots(document))
        container, key = random.choice(slots)
        alike = [other[name] for other, name in slots if name == key]
        odd = random.choice(ODD if textual else ODD + ODD_BYTES)
        word = random.choice([*words, "kind"])
        match random.randrange(8):
            case 0:
                del container[key]
            case 1 if isinstance(container, dict):
                container[word] = odd
            case 1:
                container.insert(key, copy.deepcopy(random.choice(container)))
            case 2 | 3:
                container[key] = copy.deepcopy(random.choice(alike))
            case 4 | 5:
                container[key] = word if isinstance(container[key], str) else _near(container[key], random)
            case _:
                container[key] = odd
        return json.dumps(document).encode() if textual else msgpack.packb(document)
    except (IndexError, TypeError, OverflowError, RecursionError, msgpack.UnpackException) as error:
        raise ValueError("not a document with values") from error


def harmed(data, random, words=()):
    """Other bytes: one value is changed if it is a document, or else a bit, a stretch or the length."""
    while True:
        start = random.randrange(len(data))
        before, after = data[:start], data[start + random.choice([1, 4, 32, 512]) :]
        flipped = before + bytes([data[start] ^ 1 << random.randrange(8)]) + data[start + 1 :]
        stretch = len(data) - len(before) - len(after)
        overwritten = [before + filling + after for filling in (bytes(stretch), random.randbytes(stretch))]
        changed = random.choice([flipped, flipped, *overwritten, before, before + after, data + data[start:]])
        with suppress(ValueError):
            changed = mutate_value(data, random, words) if random.random() < 0.6 else changed
        if changed != data:
            return changed
