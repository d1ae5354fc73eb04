"""Lays out what commands print: records as JSON, and tables as text, Markdown or CSV. Users' text stays text."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, dataclass_transform

import msgspec
from click import style

from userns_guard.model.text import printable

SCHEMA = 1  # within a schema, JSON keys may be added, but none is renamed or removed

# What a word in a status column means to a reader, for formats that have colour
TONES = {
    **dict.fromkeys(("safe", "compatible", "supported", "active", "isolated", "exception", "verified"), "good"),
    **dict.fromkeys(("unknown", "unproven", "risk", "inconclusive", "not measured", "hold"), "doubtful"),
    **dict.fromkeys(("unsafe", "incompatible", "unsupported", "expired", "void", "blocker"), "bad"),
    **dict.fromkeys(("failed", "not isolated", "expired exception", "failing", "held", "rolling-back"), "bad"),
}

_COLOURS = {"good": "green", "doubtful": "yellow", "bad": "red"}
_NARROWEST_COLUMN = 30
_WIDEST_COLUMN = 60
# Characters that JSON allows unescaped but a terminal acts on, and the bytes of a file name that is not UTF-8
_TO_ESCAPE = "[\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
_MARKUP = r"(?i)[\\`*_\[\]<>|~&$@]|:(?=//)|(?<=www)\."
_STARTS_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # the full-width forms count in some locales

Cell = str | int | bool | None


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class JsonRecord(msgspec.Struct, rename="camel", frozen=True, gc=False):
    """A record whose fields, in camel case, are keys of `-o json`."""


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    status: int | None = None  # the column whose words are among TONES


def to_json(records: object) -> str:
    compact = json.dumps(msgspec.to_builtins(records), ensure_ascii=False).encode(errors="surrogatepass")
    text = msgspec.json.format(compact, indent=2).decode(errors="surrogatepass")  # json.dumps indents slowly
    return re.sub(_TO_ESCAPE, lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def coloured(word: str) -> str:
    return style(word, _COLOURS.get(TONES.get(word.strip(), "")))


def text_table(table: Table, width: int = 0) -> Iterator[str]:
    """No line is longer than `width`. Without one the last column wraps on a terminal, and in a pipe nothing does."""
    if not table.rows:
        return
    rows = [[column.upper() for column in table.columns], *([*map(printable, row)] for row in table.rows)]
    widths = [min(max(len(row[index]) for row in rows), _WIDEST_COLUMN) for index in range(len(table.columns) - 1)]
    indent = 2 + sum(size + 2 for size in widths)
    from shutil import get_terminal_size  # slow to import, and `check` prints no table

    room = (width or get_terminal_size((0, 0)).columns) - indent
    yield style(table.title, bold=True)
    too_wide = any(len(cell) > _WIDEST_COLUMN for row in rows for cell in row[:-1])
    if width and (too_wide or room < min(_NARROWEST_COLUMN, max(len(row[-1]) for row in rows))):
        yield from _as_sentences(table, width)
        return
    for number, (*cells, last) in enumerate(rows):
        cells = [cell.ljust(size) for cell, size in zip(cells, widths, strict=True)]
        if number and table.status is not None:
            cells[table.status] = coloured(cells[table.status])
        if len(last) > room >= (1 if width else _NARROWEST_COLUMN):
            last = ("\n" + " " * indent).join(textwrap.wrap(last, room, break_on_hyphens=False))
        line = "  ".join(["", *cells, last]).rstrip()
        yield line if number else style(line, dim=True)
    yield ""


def _as_sentences(table: Table, width: int) -> Iterator[str]:
    for first, *cells in table.rows:
        named = (f"{column}: {cell}" for column, cell in zip(table.columns[1:], cells, strict=True) if cell)
        text = printable("; ".join([first, *named]))
        yield from textwrap.wrap(text, width, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
    yield ""


def markdown_table(table: Table) -> Iterator[str]:
    if table.rows:
        header, *rows = (f"| {' | '.join(map(escape_markdown, cells))} |" for cells in (table.columns, *table.rows))
        yield from (f"## {table.title}", "", header, "|" + "---|" * len(table.columns), *rows, "")


def escape_markdown(text: str) -> str:
    return re.sub(_MARKUP, r"\\\g<0>", printable(text))


def to_csv(header: str, rows: Iterable[Sequence[Cell]]) -> str:
    """No cell can be taken for a formula. `header` holds the columns' names, separated by commas."""
    text = io.StringIO()
    # Quoted, a cell stays whole where a spreadsheet splits on semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header.split(","))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Cell) -> str | int:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return value
    text = printable(value or "")
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
