import numpy as np
import pandas as pd
import pytest

from marglik import InputError
from marglik.tables import covariance_table, numeric_columns, read_table

TABLE = pd.DataFrame(
    {
        "Body mass": [1.0, 2, np.nan, 4],
        "age": [3, 1, 4, 1],
        "copy": [3, 1, 4, 1],
        "fixed": 7,
        "name": list("abcd"),
        "dirty": ["1", "2", "about 3", "4"],
        "price": ["$1", "$2", "$3", "$4"],
        "huge": [1, np.inf, 2, 3],
        "empty": np.nan,
    }
)


def test_dropped_rows_are_counted_and_located():
    columns = numeric_columns(TABLE, ["body  MASS", "age"])
    assert columns.names == ("Body mass", "age")
    assert columns.values.tolist() == [[1, 3], [2, 1], [4, 1]]
    assert columns.rows.tolist() == [0, 1, 3]
    assert "Dropped 1 of 4 rows" in columns.notes[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["weight"], "no column 'weight'. The columns are 'Body mass', 'age'"),
        (["fixed"], "'fixed' is constant"),
        (["age", "copy"], "'copy' duplicates column 'age'"),
        (["age", "age"], "'age' is asked for twice"),
        (["name"], "'name' must hold numbers"),
        (["dirty"], "row 2 has the text 'about 3'"),
        (["huge"], "'huge' is infinite on row 1"),
        (["empty"], "'empty' has no values"),
        (["Body mass"], "3 can be used, and at least 4 are needed. Dropped 1"),
    ],
)
def test_an_unusable_column_is_named(names, message):
    with pytest.raises(InputError, match=message):
        numeric_columns(TABLE, names, min_rows=4)


def test_text_is_left_out_aloud_but_spoilt_numbers_are_not():
    columns = numeric_columns(TABLE[["name", "age", "empty"]])
    assert columns.names == ("age",)
    assert "'name', 'empty'" in columns.notes[0]
    for spoilt in ("dirty", "price"):
        with pytest.raises(InputError, match=spoilt):
            numeric_columns(TABLE[["age", spoilt]])


def test_a_repeated_name_matters_only_when_it_is_used():
    frame = pd.DataFrame([[1, 2, 3], [4, 5, 7]], columns=["a", "a", "b"])
    assert numeric_columns(frame, ["b"]).values.tolist() == [[3], [7]]
    with pytest.raises(InputError, match="2 columns are called 'a'"):
        numeric_columns(frame)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        ([1, 2], "column1"),
        (np.array([[1], [2]]), "column1"),
        (np.array([(1,), (2,)], dtype=[("a", float)]), "a"),
        (np.ma.array([1, 9, 2], mask=[0, 1, 0]), "column1"),
        (pd.Series([1, None, 2], name="a", dtype="Int64"), "a"),
        ({"a": ["1", "2"]}, "a"),
    ],
)
def test_other_containers(data, name):
    columns = numeric_columns(data)
    assert (columns.names, columns.values.tolist()) == ((name,), [[1], [2]])


@pytest.mark.parametrize("data", ["table.csv", np.zeros((2, 2, 2)), {"a": [1], "b": [1, 2]}, None])
def test_what_is_not_a_table_is_refused(data):
    with pytest.raises(InputError):
        numeric_columns(data)


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n4,1.5\n1.5,9\n",
        ",a,b\na,4,1.5\nb,1.5,9\n",
        "name,a,b\na,4,\nb,1.5,9\n",
        ",a,b\na,4,1.5\nb,,9\n",
        "  a   b\na 4   1.5\nb 1.5 9\n",
        "a,4,1.5\nb,1.5,9\n",
        "a,b\n4\n1.5,9\n",
        ",a,b\nb,1.5,9\na,4,1.5\n",
    ],
)
def test_covariance_matrices(tmp_path, content):
    (tmp_path / "c.csv").write_text(content)
    matrix = covariance_table(read_table(tmp_path / "c.csv"), ["b", "a"])
    assert matrix.values.tolist() == [[9, 1.5], [1.5, 4]]


@pytest.mark.parametrize(
    ("matrix", "message"), [([[1, 2], [3, 9]], "given as 2 and 3"), ([[1], [2]], "square")]
)
def test_what_is_not_a_covariance_is_refused(matrix, message):
    with pytest.raises(InputError, match=message):
        covariance_table(matrix)


def test_a_row_counter_is_left_out_unless_it_is_named():
    table = pd.DataFrame({"id": np.arange(101, 121), "x": np.sin(np.arange(20))})
    columns = numeric_columns(table)
    assert columns.names == ("x",)
    assert "'id', which only numbers the rows" in columns.notes[0]
    assert numeric_columns(table, ["id", "x"]).names == ("id", "x")
