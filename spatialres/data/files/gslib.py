"""A GSLIB (Geo-EAS) header: a title, the number of columns, and a line for each name."""

from __future__ import annotations

import re

from spatialres.data.files.header import Header, is_value
from spatialres.data.files.options import Options
from spatialres.errors import SpatialResError

GSLIB = (".gslib", ".geoeas", ".sgems", ".out")


def stated_columns(second_line: str) -> int:
    """The number of columns, which a grid's size may follow; 0 if the line is of another form."""
    count = re.fullmatch(r"\s*(\d{1,4})(\s+[-+.\deE]+)*[\s,]*", second_line)
    return int(count[1]) if count else 0


def gslib_header(lines: list[str], options: Options, name: str) -> tuple[str, Header] | None:
    """The separator and the header, if the file's first lines are of this form."""
    width = stated_columns(lines[1]) if len(lines) > 1 else 0
    labels = [text.strip(" \t\n,") for text in lines[2 : 2 + width]]
    first = next((text for text in lines[2 + width :] if text.strip()), "")
    separator = "," if len(first.split(",")) == width > 1 else " "
    cells = first.split(",") if separator == "," else first.split()
    if not width or len(cells) != width or any(all(map(is_value, t.split())) for t in labels):
        return None
    if not all(is_value(cell.strip()) or cell.strip() in options.marks for cell in cells):
        return None
    # Units or a description may follow a name, in a field of their own.
    names = [re.split(r"\t|  ", label)[0] for label in labels]
    names = options.names or (names if len(set(names)) == width else labels)
    if len(names) != width:
        raise SpatialResError(f"header has {len(names)} names, and {name} has {width} columns.")
    names = [""] * width if options.header is False else names
    return separator, Header(names, list(range(width)), 2 + width, [])
