"""Joined compressed streams give all their rows, or an error."""

import bz2
import gzip
import lzma
from functools import partial

import pyarrow as pa
import pytest
from formats.reading import rows

from mlnb.errors import DataError

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": partial(pa.compress, codec="zstd", asbytes=True),
}
FIRST, SECOND = b"oak\ttree\n" * 9000, b"cod\tfish\n"
BOTH = [("oak", ["tree"])] * 9000 + [("cod", ["fish"])]
every_compression = pytest.mark.parametrize("suffix", PACKERS)


@every_compression
@pytest.mark.parametrize("padding", [0, 4, 200_000])
def test_every_stream_is_read(write, suffix, padding):
    data = b"".join(PACKERS[suffix](part) + bytes(padding) for part in (FIRST, b"", SECOND))
    assert rows(write(f"a.tsv.{suffix}", data)) == BOTH


@every_compression
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("byte", [b"\0", b"?"])
def test_a_later_stream_with_a_damaged_start_is_an_error(write, suffix, place, byte):
    second = PACKERS[suffix](SECOND)
    data = PACKERS[suffix](FIRST) + second[:place] + byte + second[place + 1 :]
    with pytest.raises(DataError, match=f"the {suffix} data is truncated or damaged"):
        rows(write(f"a.tsv.{suffix}", data))


@every_compression
def test_a_later_stream_cut_anywhere_is_an_error(write, suffix):
    first, second = map(PACKERS[suffix], (SECOND, SECOND))
    for length in range(1, len(second)):
        with pytest.raises(DataError, match="truncated or damaged"):
            rows(write(f"a.tsv.{suffix}", first + second[:length]))


@every_compression
def test_plain_rows_after_a_stream_are_an_error(write, suffix):
    with pytest.raises(DataError, match="truncated or damaged"):
        rows(write(f"a.tsv.{suffix}", PACKERS[suffix](FIRST) + SECOND))


def test_zstandard_with_the_longest_window(write):
    # A frame as `zstd --long=31` writes it from a pipe: no size, a window of 2^31, and one raw block.
    header = b"\x28\xb5\x2f\xfd\x00" + bytes([(31 - 10) << 3])
    block = (len(SECOND) << 3 | 1).to_bytes(3, "little") + SECOND
    assert rows(write("a.tsv.zst", header + block)) == [("cod", ["fish"])]
