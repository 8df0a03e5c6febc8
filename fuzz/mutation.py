"""Damage for valid inputs."""

TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"'\\,;:|{}[]<>#%?-+.e019\x1a\x80\xff"),
    *(b"\r\n", b'""', b"nan", b"null", b"1e999", b"9" * 20, b"\\ud800", b"__label__", b"text", b"labels"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\x80", b"\xff" * 8),
    *(text.encode() for text in ("é", "\u0301", "\u00a0", "語", "🌳", "²")),
]


def mutated(seeds, chance):
    """One of the seeds, with a few changes."""
    data = bytearray(chance.choice(seeds))
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        start = chance.randint(0, len(data))
        end = min(start + chance.choice([0, 1, 1, 4, 30]), len(data))
        match chance.randrange(10):
            case 0:
                del data[start:]
            case 1:
                del data[start:end]
            case 2:
                data[start:end] *= chance.choice([2, 3, 100])
            case 3:
                other = chance.choice(seeds)
                data[start:end] = other[chance.randint(0, len(other)) :][:40]
            case 4 | 5 if start < len(data):
                data[start] ^= 1 << chance.randrange(8)
            case _:
                data[start:end] = chance.choice(TOKENS)
    return bytes(data)
