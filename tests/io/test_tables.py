import json
from contextlib import suppress

import numpy as np
import pytest

from dpe_cli.errors import DpeError
from dpe_cli.io.tables import MAX_TABLE_BYTES, encode_table, read_array, read_table

TABLE = np.array([[0, 0.5, 0.25], [1, 2.5, 0.75]])

TEXTS_BY_DIALECT = {
    "spaces": "0 0.5 0.25\n1 2.5 0.75\n",
    "aligned": "   0   0.5  0.25\n   1   2.5  0.75",
    "scientific": "0e0 5.0E-01 2.5e-1\n1 2.5 +.75\n",
    "csv": "0,0.5,0.25\n1,2.5,0.75\n",
    "csv with spaces": "0, 0.5, 0.25,\n1, 2.5, 0.75,\n",
    "empty last row": "0,0.5,0.25\n1,2.5,0.75\n,,\n",
    "quoted": '"0","0.5","0.25"\n"1","2.5","0.75"\n',
    "quoted decimal commas": '0,"0,5","0,25"\n1,"2,5","0,75"\n',
    "semicolons": "sep=;\n0;0,5;0,25\n1;2,5;0,75\n",
    "tabs": "0\t0,5\t0,25\n1\t2,5\t0,75\n",
    "indented": "\t0 0.5 0.25\n\t1 2.5 0.75\n",
    "empty first column": ",0,0.5,0.25\n,1,2.5,0.75\n",
    "comments": "# motion blur at 30°\n\n0 0.5 0.25  # top\n1 2.5 0.75\n",
    "numpy": "[[0.   0.5  0.25]\n [1.   2.5  0.75]]\n",
    "numpy with wrapped rows": "[[0.   0.5\n  0.25]\n [1.   2.5\n  0.75]]\n",
    "matlab": "[0 0.5 0.25;\n 1 2.5 0.75]\n",
    "matlab on one line": "[0,0.5,0.25;1,2.5,0.75];",
    "matlab without semicolons": "[\n0 0.5 0.25\n1 2.5 0.75\n]\n",
    "json": json.dumps(TABLE.tolist()),
    "indented json": json.dumps(TABLE.tolist(), indent=2),
    "one list on each line": "[0, 0.5, 0.25],\n[1, 2.5, 0.75],\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("dialect", TEXTS_BY_DIALECT)
def test_text_dialects_parse_to_the_same_table(tmp_path, dialect, newline, encoding):
    path = tmp_path / "table.txt"
    path.write_text(TEXTS_BY_DIALECT[dialect], encoding, newline=newline)
    np.testing.assert_array_equal(read_table(path), TABLE)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a,b\n1,2", "line 1: 'a' is not a number"),
        ("1 5 3\n1 2", "line 2: column 3 is empty"),
        ("1,,3\n1,5,3", "line 1: column 2 is empty"),
        ("0,1,2\n0.1,0.5,0.1", "first row.*index"),
        ("1,5\n2,7\n3,7\n4,5", "first column.*index"),
        ("0,25\n0,5\n0,25", "decimal commas"),
        ("1,000;5\n5;5", "thousands"),
        ('1,2\n"3,4\n5,6', "line 2: a quotation mark is unmatched"),
        ("[[1, 2],\n [3, 4]", "brackets are unbalanced"),
        ("[[[1, 2]], [[3, 4]]]", "nested too deeply"),
        ("k = [1 2; 3 4]", "'k' is outside"),
        ("[[1, 2],\n [3, x]]", "line 2: 'x' is not a number"),
        ("PK\3\4\0\0", "binary data"),
        pytest.param("1," + "1" * 200_000, "line 1: field larger", id="long cell"),
        ("#DIV/0!,2\n1,2", "line 1: '#DIV/0!'"),
        ("1,2\n###,2", "line 2: '###'"),
    ],
)
def test_invalid_or_ambiguous_text_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(DpeError, match=expected_message):
        read_table(tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("text", "expected_shape"),
    [("[]", (0, 0)), ("[[], []]", (0, 0)), ("[1; 2; 1]", (3, 1)), ("[1, 2, 1]", (1, 3))],
)
def test_brackets_determine_the_shape(tmp_path, text, expected_shape):
    (tmp_path / "table.txt").write_text(text)
    assert read_table(tmp_path / "table.txt").shape == expected_shape


def test_arbitrary_text_gives_a_matrix_or_a_user_error(tmp_path, rng):
    for length in rng.integers(12, size=1000):
        (tmp_path / "table.txt").write_text("".join(rng.choice(list('012.,;"[] \t\n#-'), length)))
        with suppress(DpeError):
            assert read_table(tmp_path / "table.txt").ndim == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"\x93NUMPY", b"PK\3\4"), (b"), }", b"    "), (b"(2, 3)", b"(9, 9)"), (b"'<f8'", b"()   ")],
    ids=["zip signature", "unclosed header", "truncated data", "invalid dtype"],
)
def test_corrupt_npy_is_rejected(tmp_path, old, new):
    (tmp_path / "table.npy").write_bytes(encode_table(TABLE, ".npy").replace(old, new))
    with pytest.raises(DpeError, match="not a complete, numeric NumPy array"):
        read_array(tmp_path / "table.npy")


def test_oversized_text_is_rejected(tmp_path):
    (tmp_path / "table.txt").write_bytes(b"1" * (MAX_TABLE_BYTES + 1))
    with pytest.raises(DpeError, match=f"got {MAX_TABLE_BYTES + 1}"):
        read_table(tmp_path / "table.txt")


@pytest.mark.parametrize(
    ("suffix", "read_file"), [(".npy", read_array), (".csv", read_table), (".txt", read_table)]
)
def test_encoded_table_round_trips(tmp_path, rng, suffix, read_file):
    table, path = rng.normal(size=(3, 5)), tmp_path / f"table{suffix}"
    path.write_bytes(encode_table(table, suffix))
    np.testing.assert_allclose(read_file(path), table, rtol=1e-8)
