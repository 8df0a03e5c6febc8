import random
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlnb
from mlnb.settings import Settings
from mlnb.strings import Strings
from mlnb.text.terms import terms_of
from mlnb.training.sampling import Reservoir, content_hashes, hold_out, sample_rows


class Lots(NamedTuple):
    hashes: np.ndarray

    def take(self, rows):
        return Lots(self.hashes[rows])

    @classmethod
    def join(cls, parts):
        return Lots(np.concatenate([part.hashes for part in parts]))


@given(st.lists(st.lists(st.integers(0, 40)), min_size=1), st.integers(0, 30))
def test_a_reservoir_keeps_the_lowest_hashes_and_never_splits_equals(parts, budget):
    reservoir = Reservoir(budget, lambda part: np.ones(len(part.hashes), np.int64))
    for part in parts:
        reservoir.add(Lots(np.array(part, np.uint64)))
    hashes = [each for part in parts for each in part]
    assert reservoir.finish().hashes.tolist() == [
        each for each in hashes if sum(other <= each for other in hashes) <= budget
    ]


def test_duplicates_share_a_lot_and_the_seed_changes_it():
    texts = Strings.of(["old oak tree bark", "Bark, TREE; oak old old", "young elm leaf bud"])
    terms, _ = terms_of(texts, Settings(word_pairs=False))
    first, copy, other = content_hashes(terms, 0)
    assert first == copy != other
    assert content_hashes(terms, 1)[0] != first


HASHES = st.lists(st.integers(0, 40)).map(lambda hashes: np.array(hashes, np.uint64))


@given(HASHES, st.integers(0, 30), st.integers(1, 3))
def test_a_sample_has_the_lowest_hashes_and_the_first_copies(hashes, count, copies):
    rows = [row for row, each in enumerate(hashes) if np.sum(hashes[:row] == each) < copies]
    assert sample_rows(hashes, count, copies).tolist() == sorted(rows, key=hashes.__getitem__)[:count]


@given(HASHES, st.lists(st.integers(0, 20), max_size=3))
def test_held_out_parts_keep_duplicates_together_and_leave_no_room_for_more(hashes, sizes):
    parts = hold_out(hashes, sizes)
    assert len(set(zip(hashes, parts, strict=True))) == len(set(hashes))
    room = sizes - np.bincount(parts, minlength=len(sizes) + 1)[1:]
    assert (room >= 0).all()
    assert all((np.sum(hashes == each) > room).all() for each in hashes[parts == 0])


BANNER = " ".join(f"banner{number}" for number in range(400))


def test_texts_that_share_a_banner_are_neighbours_in_a_sample_but_no_duplicates():
    hashes = content_hashes(terms_of(Strings.of(f"{BANNER} {n}" for n in range(50)), Settings())[0], 0)
    assert (len(set(hashes)), len(set(hashes >> np.uint64(32))) < 5) == (50, True)


def mixed_texts(count):
    """Half share a template, a quarter have no words, and the rest have nothing in common."""
    draw = random.Random(0)
    kinds = {
        "templated": lambda row: f"{BANNER[:900]} t{row}",
        "wordless": lambda row: "".join(draw.choices("!?.,-", k=20)),
        "plain": lambda row: f"a{row} b{row} c{row}",
    }
    labels = ["templated", "wordless", "templated", "plain"] * (count // 4)
    return [kinds[label](row) for row, label in enumerate(labels)], labels


def test_split_holds_out_every_kind_of_text_in_its_share(tmp_path):
    path = tmp_path / "all.tsv"
    path.write_text("".join(f"{text}\t{label}\n" for text, label in zip(*mixed_texts(8000), strict=True)))
    for part in mlnb.split(path, tmp_path / "parts", dev=400, eval=400)[1:]:
        labels = [line.rpartition("\t")[2] for line in part.read_text().splitlines()]
        counts = [labels.count(kind) for kind in ("templated", "wordless", "plain")]
        assert sum(counts) == 400
        assert counts == pytest.approx([200, 100, 100], abs=35)


def test_split_keeps_near_duplicates_together_and_their_unlabelled_kin_in_training(tmp_path):
    texts = [" ".join(f"w{row}x{word}" for word in range(300)) for row in range(100)]
    rows = [f"{text} {end}\t{label}\n" for text in texts for end, label in ("ax", "by", ("c", ""))]
    (tmp_path / "all.tsv").write_text("".join(rows))
    parts = [part.read_text().splitlines() for part in mlnb.split(tmp_path / "all.tsv", tmp_path / "parts")]
    assert list(map(len, parts)) == [240, 20, 40]
    assert not any(line.endswith("\t") for line in parts[1] + parts[2])
    assert len({line.split()[0] for line in parts[1] + parts[2]}) <= 32


def test_tune_holds_out_every_kind_of_text_in_its_share():
    texts, labels = mixed_texts(1200)
    # Only the templated texts can be recognised, so the score shows their share among those held out.
    score = mlnb.tune(texts, [[label] for label in labels], preset="paper", metric="f1@5", trials=1).score
    assert score == pytest.approx(0.5, abs=0.1)
