"""What a file's name says of its format."""

import os

from mlnb.io.opening.compression import COMPRESSIONS
from mlnb.io.opening.urls import file_name
from mlnb.io.registry import FORMATS


def format_by_name(path: str) -> str | None:
    stem, suffix = os.path.splitext(file_name(path).lower())
    if suffix[1:] in COMPRESSIONS:
        suffix = os.path.splitext(stem)[1]
    return next((name for name, format in FORMATS.items() if suffix[1:] in format.suffixes), None)
