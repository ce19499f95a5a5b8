"""Numeric tables in .npy files, and in the text formats of spreadsheets and numerical software."""

import bisect
import csv
import io
import re
from pathlib import Path

import numpy as np
import webencodings

from dpe_cli.errors import DpeError
from dpe_cli.imaging.image import Array

MAX_TABLE_BYTES = 2**21

_COMMENT_PATTERN = re.compile(r"(?<!#)#(?![A-Z#]{2}|N/A).*")
"""A `#` comment. The spreadsheet error values #REF!, #N/A and ### do not match."""

_LIST_PATTERN = re.compile(r"\[[^][]*\]")
"""An innermost pair of brackets with its content."""

type _Row = tuple[int, list[str]]
"""The number of the line on which a row starts, and its cells."""


def encode_table(values: Array, suffix: str) -> bytes:
    """Encode `values` for a file `suffix`: .npy, .csv, or otherwise space-separated text.

    >>> encode_table(np.array([[0.25, 0.75]]), ".csv").decode().strip()
    '2.50000000e-01,7.50000000e-01'
    """
    buffer = io.BytesIO()
    if suffix == ".npy":
        np.save(buffer, values)
    else:
        np.savetxt(buffer, values, "%.8e", "," if suffix == ".csv" else " ")
    return buffer.getvalue()


def read_array(path: Path) -> Array:
    """Read a .npy file. Pickled objects are rejected."""
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise DpeError(f"cannot be read ({error.strerror}); check the path") from error
    except Exception as error:  # NumPy reports a corrupt header with exceptions of any type.
        raise DpeError("not a complete, numeric NumPy array; write it with numpy.save") from error


def read_table(path: Path) -> Array:
    """Parse a text file as a 2-D float64 array, detecting its delimiter and decimal separator.

    Brackets denote a matrix in the syntax of JSON, NumPy or MATLAB. Empty rows, empty outer columns
    and `#` comments are skipped. Ambiguous text raises `DpeError`.
    """
    lines = [
        "" if line.startswith("sep=") else _COMMENT_PATTERN.sub("", line)
        for line in _read_text(path).splitlines()
    ]
    text = "\n".join(lines)
    rows = _split_matrix_literal(text) if "[" in text or "]" in text else _split_lines(lines)
    rows = [(line_number, cells) for line_number, cells in rows if any(cells)]
    if not rows:
        return np.zeros((0, 0))
    filled_indices = [index for _, cells in rows for index, cell in enumerate(cells) if cell]
    column_indices = range(min(filled_indices), max(filled_indices) + 1)
    table = np.array(
        [
            [_parse_cell(cells, index, line_number) for index in column_indices]
            for line_number, cells in rows
        ]
    )
    for axis_name, values in (("row", table), ("column", table.T)):
        if _has_index_row(values):
            raise DpeError(f"the first {axis_name} looks like an index; remove it, or use .npy")
    return table


def _read_text(path: Path) -> str:
    """Decode a file by its byte order mark, or otherwise as UTF-8 with replacement."""
    try:
        if (byte_count := path.stat().st_size) > MAX_TABLE_BYTES:
            raise DpeError(
                f"a text table must be at most {MAX_TABLE_BYTES} bytes, got {byte_count}; "
                "check the path"
            )
        text = str(webencodings.decode(path.read_bytes(), "utf-8")[0])
    except OSError as error:
        raise DpeError(f"cannot be read ({error.strerror}); check its permissions") from error
    if "\0" in text:
        raise DpeError("the file contains binary data; use UTF-8 text, .npy or an image suffix")
    return text


def _split_matrix_literal(text: str) -> list[_Row]:
    """Split a list of lists, in which line breaks are spaces, or one list with MATLAB's rows."""
    brackets = re.sub(r"[^][]", "", text)
    if not re.fullmatch(r"(\[\])+|\[(\[\])+\]", brackets):
        raise DpeError("the brackets are unbalanced or nested too deeply; write [[1, 2], [3, 4]]")
    if stray_text := re.search(r"[^][\s,;]+", _LIST_PATTERN.sub("", text)):
        raise DpeError(f"{stray_text[0][:30]!r} is outside the rows' brackets; remove it")
    row_pattern = re.compile(r"[^][;\n]+" if brackets == "[]" else r"[^][;]+")
    line_offsets = [match.start() for match in re.finditer("^", text, re.MULTILINE)]
    return [
        (bisect.bisect(line_offsets, row.start()), _split_list(row[0]))
        for inner_list in _LIST_PATTERN.finditer(text)
        for row in row_pattern.finditer(text, *inner_list.span())
    ]


def _split_list(text: str) -> list[str]:
    return [cell.strip() for cell in text.split("," if "," in text else None)]


def _split_lines(all_lines: list[str]) -> list[_Row]:
    """Split each line into cells. A comma that is not the delimiter is a decimal comma."""
    lines = {}
    for line_number, line in enumerate(all_lines, start=1):
        if line.count('"') % 2:
            raise DpeError(f"line {line_number}: a quotation mark is unmatched; remove it")
        if line.strip(' \t,;"'):
            lines[line_number] = re.sub(r";\s*$", "", line)
    if lines and all(re.fullmatch(r"0|0,\d+", line.strip()) for line in lines.values()):
        raise DpeError("the commas may be delimiters or decimal commas; use decimal points")
    text = "\n".join(lines.values())
    unquoted = re.sub(r'"[^"]*"', "", text)
    if ";" in unquoted:
        delimiter = ";"
    elif re.search(r"[^,\s] *\t+ *\S", unquoted) and not re.search(r"\d +[-+.\d]", unquoted):
        delimiter = "\t"
    elif "," in unquoted or '","' in text:
        delimiter = ","
    else:
        return [(number, line.replace('"', "").split()) for number, line in lines.items()]
    return [(number, _split_line(line, delimiter, number)) for number, line in lines.items()]


def _split_line(line: str, delimiter: str, line_number: int) -> list[str]:
    try:
        (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise DpeError(f"line {line_number}: {error}; use numeric rows") from error
    return [cell.strip() for cell in cells]


def _parse_cell(cells: list[str], index: int, line_number: int) -> float:
    cell = cells[index] if index < len(cells) else ""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise DpeError(
            f"line {line_number}: the comma in {cell!r} may be a thousands separator; "
            "use decimal points"
        )
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        cause = f"{cell[:30]!r} is not a number" if cell else f"column {index + 1} is empty"
        raise DpeError(
            f"line {line_number}: {cause}; use numeric rows of equal length, without a header"
        ) from None


def _has_index_row(table: Array) -> bool:
    """Return whether the first row counts up from 0 or 1, as a data frame's exported index does."""
    first_row, other_rows = table[0], table[1:]
    is_sequence = len(first_row) > 2 and first_row[0] in (0, 1) and (np.diff(first_row) == 1).all()
    # Three consecutive integers are plausible data if all other values are integers too.
    return bool(is_sequence and other_rows.size and (len(first_row) > 3 or (other_rows % 1).any()))
