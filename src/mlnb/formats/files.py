"""From a Corpus to batches: open each file, tell its format, and run that format's reader."""

import os
import re
from collections.abc import Iterator

from mlnb.documents import Documents
from mlnb.formats import tabbed
from mlnb.formats.blocks import Text
from mlnb.formats.corpus import Corpus, Purpose
from mlnb.formats.opening import display_name, open_source
from mlnb.formats.rows import Reading, Rows, checked


def file_batches(corpora: list[Corpus], purpose: Purpose, threads: int) -> Iterator[Documents]:
    next_row = 1
    for corpus, path in [(corpus, path) for corpus in corpora for path in corpus.paths]:
        reading = Reading(display_name(path), corpus, purpose, threads)
        for documents, after in checked(reading, parse_file(path, reading), next_row):
            next_row = after
            if len(documents):
                yield documents


def parse_file(path: str, reading: Reading) -> Iterator[Rows]:
    with open_source(path) as source:
        text = Text(source, reading.corpus)
        format = reading.corpus.format
        if format == "sparse" or re.search(rb"^[\d, ]* \d+:\d", text.sample[:9999], re.M):
            from mlnb.formats.sparse import read_sparse

            yield from read_sparse(text, reading)
        elif format == "tsv" or b"\t" in text.sample:
            yield from tabbed.read_tsv(text.blocks(), reading)
        else:
            yield from tabbed.read_lines(text, reading)
