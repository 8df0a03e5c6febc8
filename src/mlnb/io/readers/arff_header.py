"""What an ARFF file declares before its data, and which of its attributes are labels."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

from mlnb.errors import DataError, quoted
from mlnb.io.opening.blocks import LineBlock
from mlnb.io.opening.streams import open_input
from mlnb.io.opening.urls import arff_label_file, local_path, redacted
from mlnb.io.tables.notations import QUOTED
from mlnb.io.tables.rows import ReadContext

_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass(frozen=True)
class Attribute:
    """A column. A sparse row omits its first declared value, so `omitted_is_zero` is false for `{1,0}`."""

    name: str
    is_string: bool
    omitted_is_zero: bool


def unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def read_header(blocks: Iterator[LineBlock], context: ReadContext) -> tuple[str, list[Attribute], LineBlock]:
    """The relation's name, the attributes, and the rest of the block that holds `@data`."""
    relation = ""
    attributes: list[Attribute] = []
    for block in blocks:
        for row, line in enumerate(map(str.strip, block.lines())):
            if not line or line.startswith("%"):
                continue
            keyword = line.split()[0].lower()
            if row in block.faults:
                raise context.error(block.first_line + row, block.faults[row])
            if keyword == "@data":
                return relation, attributes, block.part(row + 1)
            if keyword == "@relation":
                relation = line
            elif (declared := _ATTRIBUTE.fullmatch(line)) and not declared[2].lower().startswith(
                "relational"
            ):
                kind = declared[2].lower()
                zero_first = re.match(r"""\{\s*['"]?0(\.0*)?['"]?\s*[,}]|[^{]""", kind) is not None
                attributes.append(Attribute(unquote(declared[1]), kind.startswith("string"), zero_first))
            else:
                raise context.error(
                    block.first_line + row, f"expected @attribute or @data, found {quoted(line)}"
                )
    raise DataError(f"{context.name}: the ARFF file has no @data line")


def label_attributes(relation: str, attributes: list[Attribute], context: ReadContext) -> list[int]:
    """The labels' positions: from --arff-labels, else MEKA's `-C n`, else an XML file beside this one."""
    meka = re.search(r"(?<![\w-])-[Cc]\s+(-?\d{1,9})\b", relation)
    xml = context.corpus.arff_labels
    if xml is None and meka:
        count, total = int(meka[1]), len(attributes)
        if not 0 < abs(count) < total:
            raise DataError(f"{context.name}: -C {count} does not fit the {total} attributes")
        return list(range(count) if count > 0 else range(total + count, total))
    if xml is None:
        xml = arff_label_file(local_path(context.name))
        if not os.path.isfile(xml):
            raise DataError(
                f"{context.name}: nothing says which attributes are labels: name Mulan's XML file with "
                "--arff-labels, or put MEKA's -C n in the relation's name"
            )
        context.detected.append(f"labels named by {xml}")
    positions = {attribute.name: position for position, attribute in enumerate(attributes)}
    names = _mulan_names(xml)
    for name in names - positions.keys():
        raise DataError(
            f"{context.name}: it has no attribute {quoted(name)}, which {redacted(xml)} calls a label"
        )
    return sorted(positions[name] for name in names)


def _mulan_names(path: str) -> set[str]:
    limit = 1 << 28
    with open_input(path) as stream:
        parser = ElementTree.XMLParser()
        try:
            while chunk := stream.read(1 << 20):
                if (limit := limit - len(chunk)) < 0:
                    raise DataError(f"{stream.name}: too large for a list of labels")
                parser.feed(chunk)
            root = parser.close()
        except (ElementTree.ParseError, LookupError, UnicodeError) as error:
            raise DataError(f"{stream.name}: not valid XML: {error}") from None
    names = {node.get("name", "") for node in root.iter() if node.tag.rpartition("}")[2] == "label"}
    if not names:
        raise DataError(f'{stream.name}: it has no <label name="..."> element')
    return names
