"""Targets behind the readers: the tokeniser and the model loader."""

import functools
import io
import lzma
import unicodedata
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import mlnb
from mlnb.settings import Settings
from mlnb.storage.container import FORMAT_VERSION, read_container, write_container
from mlnb.strings import Strings
from mlnb.text.normalisation import normalise_traced
from mlnb.text.terms import terms_of

SAMPLES = [
    "Old oak, C++11 c# a+é\nSTRAßE ﬁne co\u00adop a\u0301\u0323 ᾳ\u0345",
    "東京タワーへ行く ﾀﾜｰｶﾞ น้ำตก\n한국어 हिन्दी 🌳❤\ufe0f ﷺ ㌀ ½",
]
QUERIES = ["oak bark érable w1 w2 w3", "猫 fur fish", ""]
RELEASED = Path(__file__).parents[1] / "tests" / "storage" / "released"
ODD_FACTS = [None, True, -1, 0, 1, 2**31 - 1, 2**63, 1e-300, 1e17, -1e17, float("nan"), "", "none", [], {}]


def tokeniser(path, chance):
    text = path.read_bytes().decode(errors="replace")
    place = chance.randint(0, len(text))
    extra = chr(chance.choice([chance.randrange(0x3400), chance.randrange(0xE000, 0x20000)]))
    lines = (text[:place] + extra * chance.choice([1, 2, 300]) + text[place:]).split("\n")
    settings = Settings(
        word_pairs=chance.random() < 0.5,
        stem=chance.choice(["", "", "german"]),
        tokeniser=chance.choice([1, 2]),
        dotless_i=chance.random() < 0.2,
    )
    terms, spans = terms_of(Strings.of(lines), settings)
    assert all(spans.spell(terms.normalised, np.arange(len(terms.keys))))
    assert list(Strings(*normalise_traced(Strings.of(lines), settings)[:2])) == list(terms.normalised)
    # Beyond 32 marks in a row, their order is no longer made canonical. Signs are read as they were typed.
    marks = sum(unicodedata.combining(each) > 0 for each in unicodedata.normalize("NFKD", "".join(lines)))
    if marks <= 32 and settings.tokeniser == 1:
        # The trade and service marks are separators on purpose, though they decompose into letters.
        plain = (line.replace("™", " ").replace("℠", " ") for line in lines)
        decomposed = Strings.of(unicodedata.normalize("NFKD", line) for line in plain)
        assert list(terms_of(decomposed, settings)[0].normalised) == list(terms.normalised)


@functools.cache
def model_files():
    texts = [f"oak bark w{row % 7} w{row % 3}" for row in range(16)] + ["猫 fur", "érable"]
    labels = [["tree", f"group{row % 2}"] for row in range(16)] + [["pet"], ["tree"]]
    extras = {"label_names": {"7": ["Fish", "Érable"]}, "hierarchy": [("all", "pet"), ("all", "tree")]}
    accurate, fast = (mlnb.train(texts, labels, preset=preset, **extras) for preset in ("accurate", "fast"))
    # Large enough that edits stay pending.
    larger = mlnb.train([f"{text} n{row}" for row, text in enumerate(texts * 6)], labels * 6, **extras)
    edited = larger.update(["oak bark w1 w1 n1", "wing"], [["tree"], ["bird"]], replace=True)
    edited = edited.update(["wing"], [["pet"]], replace=True).update(["fin"], [["fish"]])
    assert edited.state.labels.retired
    assert len(edited.state.store.segments) > 2
    models = accurate, accurate.slim(), edited, edited.slim(), fast, mlnb.train(texts, labels, preset="paper")
    first, second = RELEASED / "1-accurate.mlnb", RELEASED / "0.2.0" / "grown.mlnb.xz"
    return [
        *(model.__reduce__()[1][0] for model in models),
        first.read_bytes(),
        lzma.decompress(second.read_bytes()),
    ]


def with_right_checksum(content):
    place = len(b'12345678{"__metadata__":{"checksum":"')
    before, after = content[:place], content[place + 8 :]
    return before + b"%08x" % zlib.crc32(before + b"0" * 8 + after) + after


def with_bad_values(content, chance):
    """Damage that keeps the layout, and so reaches the checks behind it."""
    arrays, facts, version = read_container(memoryview(bytearray(content)), "a seed")
    sources = facts.get("sources", [])
    groups = [facts, *facts.values(), *sources, *(each["parameters"] for each in sources)]
    groups += facts.get("extensions", {}).values()
    for _ in range(chance.choice([1, 1, 2, 4])):
        array = arrays[chance.choice(list(arrays))].reshape(-1)
        if chance.random() < 0.15 or not len(array):
            group = chance.choice([each for each in groups if each and type(each) is dict])
            group[chance.choice(list(group))] = chance.choice(ODD_FACTS)
            continue
        place = chance.randrange(len(array))
        stretch = array[place : place + chance.choice([1, 1, 3, len(array)])]
        match chance.randrange(4):
            case 0:
                stretch[:] = array[chance.randrange(len(array))]
            case 1:
                stretch.view(np.uint8)[chance.randrange(stretch.nbytes)] ^= 1 << chance.randrange(8)
            case 2:
                stretch += np.array(chance.choice([-1, 1])).astype(array.dtype)
            case _:
                stretch[:] = np.array(chance.choice([0, 1, -1, 2**24, 2**59, -(2**59)])).astype(array.dtype)
    write_container(file := io.BytesIO(), arrays, facts)
    written, original = (b'"format_version":"%d"' % each for each in (FORMAT_VERSION, version))
    return with_right_checksum(file.getvalue().replace(written, original, 1))


def model_file(path, chance):
    """Whatever the loader accepts must be safe to use."""
    if chance.random() < 0.7:
        path.write_bytes(with_bad_values(chance.choice(model_files()), chance))
    elif chance.random() < 0.9:
        path.write_bytes(with_right_checksum(path.read_bytes()))
    # A new thread has new scratch arrays. Those left from a larger model would hide an overrun.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(use_model, mlnb.load(path), chance).result()


def use_model(model, chance):
    if chance.random() < 0.1:
        model = model.update(
            ["elm bark"], [["tree"]], drop_labels=model.labels[: chance.randrange(3)], threads=1
        )
    elif chance.random() < 0.1:
        model = model.update(["wing"], [["tree"]], replace=True, forget=["3"], threads=1)
    options = chance.choice([{}, {"top_k": 9}, {"only": model.labels[:2]}])
    for prediction in model.predict(QUERIES, threads=1, **options):
        assert all(0 < score <= 1 for score in prediction.scores)
    if chance.random() < 0.2:
        model.explain(QUERIES[0], **options)
        model.describe()
