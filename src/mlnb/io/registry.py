"""The formats of documents. To add one, write its reader in `readers/` and give it a line here."""

from typing import NamedTuple


class Format(NamedTuple):
    """A reader is called with its input and a ReadContext, and yields ParsedRows.

    Its input is a TextStream, or an InputStream if the format has `magic`.
    """

    # "module.function" in `readers/`. Imported on first use, since some load Numba or much of pyarrow.
    reader: str
    suffixes: tuple[str, ...] = ()
    # The first bytes of a binary format.
    magic: bytes | tuple[bytes, ...] = b""
    # Whether the reader follows --text-column, --label-column and --keep-column.
    has_columns: bool = False
    # Whether a text format can be cut at line ends and read in parallel: see `files/fragments.py`.
    splittable: bool = False


FORMATS = {
    "tsv": Format("tabbed.read_tsv", ("tsv", "tab"), has_columns=True, splittable=True),
    "csv": Format("delimited.read_delimited", ("csv",), has_columns=True, splittable=True),
    "parquet": Format("parquet.read_parquet", ("parquet",), magic=b"PAR1\x15", has_columns=True),
    "arrow": Format("ipc.read_arrow", ("arrow", "feather"), magic=(b"ARROW1", b"\xff" * 4), has_columns=True),
    "xlsx": Format("xlsx.read_xlsx", ("xlsx", "xlsm"), magic=b"PK\x03\x04", has_columns=True),
    "jsonl": Format("jsonl.read_jsonl", ("jsonl", "json", "ndjson"), has_columns=True, splittable=True),
    "lines": Format("tabbed.read_lines", splittable=True),
    "fasttext": Format("fasttext.read_fasttext", splittable=True),
    "libmultilabel": Format("tabbed.read_libmultilabel", splittable=True),
    "sparse": Format("sparse.read_sparse", ("svm", "libsvm"), splittable=True),
    "arff": Format("arff.read_arff", ("arff",)),
    "document": Format("folder.read_document"),
    "folder": Format("folder.read_folder"),
}
