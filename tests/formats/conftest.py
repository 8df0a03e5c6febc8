import logging

import pytest

from mlnb.io import text_stream
from mlnb.io.corpus import read


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """write(name, text or bytes) -> path."""
    folder = tmp_path_factory.mktemp("inputs")

    def write_file(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write_file


@pytest.fixture(scope="module")
def corpus(write):
    """corpus(name, text or bytes, **options) -> Corpus."""
    return lambda name, content, **options: read(write(name, content), **options)


@pytest.fixture
def small_blocks(monkeypatch):
    """Block boundaries fall everywhere, even in a short file."""
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 256)


@pytest.fixture
def notes(caplog, monkeypatch):
    # The command line, once run in this process, keeps its notes from the root logger.
    monkeypatch.setattr(logging.getLogger("mlnb"), "propagate", True)
    caplog.set_level(logging.INFO, "mlnb")
    return caplog
