import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marglik import InputError
from marglik.tables import numeric_columns, read_table, reading

CLEAN = "mass,größe\n1234.5,3\n2.25,1200\n-3.125,5\n0.5,7\n"
VALUES = [[1234.5, 3], [2.25, 1200], [-3.125, 5], [0.5, 7]]
SEMICOLONS = CLEAN.replace(",", ";")
EUROPEAN = SEMICOLONS.replace(".", ",")
SPACED = CLEAN.replace(",", "   ")
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read_content


def notes(frame):
    return " ".join(frame.attrs["notes"])


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": EUROPEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "semicolons": SEMICOLONS,
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234").replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "quoted decimal commas": 'mass,größe\n"1234,5",3\n"2,25",1200\n"-3,125",5\n"0,5",7\n',
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "title that names another encoding": "# encoding: cp1252\n" + CLEAN,
    "fortran exponents": SPACED.replace("1234.5", "1.2345D+03"),
    "padded cells": CLEAN.replace(",", " , "),
    "spaces": "  " + SPACED.replace("\n", " \n  "),
    "comments": "# made, in 2024\n" + SPACED.replace("5\n0", "5  # odd\n# 9 9\n0"),
    "names in a comment": "# run 7\n# " + SPACED,
    "title": "Survey of 2024, final\n\n" + CLEAN,
    "title with no gap": "Masses and sizes\n" + CLEAN,
    "padded title": "Survey;\n;\n" + EUROPEAN,
    "export details": "Exported,2024-01-31\nRows,4\n\n" + CLEAN,
    "units": "mass,größe\n(kg),[cm]\n" + BODY,
    "blank rows": "\n\n" + CLEAN.replace("\n2", "\n\n  \n,\n2") + ",\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "excel's separator line": "sep=;\n" + SEMICOLONS,
    "total": CLEAN + "Total,1215\n",
    "footnote": CLEAN + "\nSource: the survey\n",
    "footnote below spaces": SPACED + "end\n",
    "pandas index": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "printed by pandas": pd.read_csv(io.StringIO(CLEAN)).to_string(),
    "written by R": '"mass" "größe"\n"1" 1234.5 3\n"2" 2.25 1200\n"3" -3.125 5\n"4" 0.5 7\n',
}


@pytest.mark.parametrize("kind", SAME_AS_CLEAN)
def test_files_as_people_save_them_read_like_a_clean_one(read, kind):
    columns = numeric_columns(read(SAME_AS_CLEAN[kind]))
    assert columns.names == ("mass", "größe")
    assert columns.values.tolist() == VALUES


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("title", "'Survey of 2024'"),
        ("blank rows", "3 rows"),
        ("comments", "1 comment line"),
        ("total", "line 6"),
        ("names in a comment", "line 2"),
    ],
)
def test_whatever_is_skipped_is_said(read, kind, said):
    assert said in notes(read(SAME_AS_CLEAN[kind]))


def test_a_clean_file_has_no_notes(read):
    assert not notes(read(CLEAN))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("speed\n9.5\n10\n-2\n", "speed"),
        ("Galaxies\nradial speed\n9.5\n10\n-2\n", "radial speed"),
        ("9.5\n10\n-2", "column1"),
        ("# speed\n9.5\n10\n-2\n", "speed"),
        ('speed\n"9,5"\n10\n-2\n', "speed"),
        ("speed\n9,5\n10\n-2\n", "speed"),
    ],
)
def test_one_column(read, content, name):
    assert read(content).to_dict("list") == {name: [9.5, 10, -2]}


def test_a_file_without_names_keeps_its_first_row(read):
    frame = read(BODY)
    assert frame.to_numpy().tolist() == VALUES
    assert "no header" in notes(frame)


@pytest.mark.parametrize(
    ("content", "message", "option", "expected"),
    [
        ("v\n9,172\n9,35\n", "--decimal ,", {"decimal": ","}, [[9.172], [9.35]]),
        ("1851,4\n1852,5\n", "--delimiter ,", {"delimiter": ","}, [[1851, 4], [1852, 5]]),
        ("a;b\n1.234;1\n2.500;2\n", "1.234 or 1234", {"decimal": ","}, [[1234, 1], [2500, 2]]),
        ("a\tb\n1,234\t1\n2\t2\n", "1.234 or 1234", {"decimal": "."}, [[1234, 1], [2, 2]]),
        ("a b\n1,5 2,5\n3,5 4,5\n", "--decimal ,", {"decimal": ","}, [[1.5, 2.5], [3.5, 4.5]]),
        ("0,1,2\n0.5,3,4\n", "--header 1", {"header": 1}, [[0.5, 3, 4]]),
        ("0,1,2\n0.5,3,4\n", "--header 0", {"header": 0}, [[0, 1, 2], [0.5, 3, 4]]),
        ("My run\n1.5,2\n3,4\n", "--header", {"header": 0}, [[1.5, 2], [3, 4]]),
    ],
)
def test_ambiguity_is_refused_and_a_flag_settles_it(read, content, message, option, expected):
    with pytest.raises(InputError, match=message):
        numeric_columns(read(content))
    assert read(content, **option).to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no table"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 cells"),
        ("a,b\n" + "1,2\n" * 600 + "3,4,5\n", "Line 602 has 3 cells"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "Line 3 has 2 values for 3 columns"),
        ("body mass height\n1.5 2\n3 4\n", "quotes around a name"),
        ('a,b\n1,2\n"3,4\n5,6\n', "quote"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\x81\x8d", "not text"),
        (",".join(["1.5"] * 6000), "limit is 5,000"),
    ],
)
def test_a_broken_file_gets_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls"])
def test_text_under_another_suffix_is_refused(read, name):
    with pytest.raises(InputError, match=name):
        read(CLEAN, name)


def test_missing_and_oversized_files(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(reading, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="Parquet"):
        read(CLEAN)


@pytest.mark.parametrize("first", ["NA,NA,7", "#N/A,2,7", ",,7", "about 3,2,7", "<0.1,2,7"])
def test_an_awkward_first_row_is_still_data(read, first):
    frame = read(f"a,b,c\n{first}\n1,2,3\n4,5,6\n7,8,9\n")
    assert list(frame.columns) == ["a", "b", "c"]
    assert frame["c"].tolist() == [7, 3, 6, 9]


def test_a_column_that_starts_late_is_not_lost(read):
    frame = read("a,b\n" + "x,\n" * 30 + "y,1.5\n" * 3)
    assert frame.shape == (33, 2)


def test_categories_are_left_alone(read):
    frame = read("dose,y\nNone,1\n total ,2\nhigh,3\ntotal,4\n")
    assert frame["dose"].tolist() == ["None", "total", "high", "total"]


def test_a_last_row_with_gaps_is_not_a_footnote_unless_said(read):
    assert "'Oslo'" in notes(read("city,y\nRome,1\nBern,2\nOslo,\n"))


def test_a_total_without_a_label_is_pointed_out(read):
    assert "sum of the rows above" in notes(read("a\n1.5\n2\n3\n4\n10.5\n"))


def test_lines_in_messages_are_the_file_s_own(read):
    frame = read("Title\n\na,b\n1,2\n\n# note\n3,4\n5,oops\n6,7\n")
    with pytest.raises(InputError, match="line 8 has the text 'oops'"):
        numeric_columns(frame)


def test_workbooks(tmp_path):
    table, path = pd.read_csv(io.StringIO(CLEAN)), tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        table.to_excel(book, sheet_name="raw", index=False, startrow=3, startcol=2)
        book.sheets["raw"]["A1"] = "Survey of 2024"
        table.assign(mass=[1234.5, "2,25", -3.125, "0,5"]).to_excel(book, sheet_name="typed")
        pd.DataFrame().to_excel(book, sheet_name="empty")
    for sheet in (None, "typed", 2):
        columns = numeric_columns(read_table(path, sheet=sheet))
        assert (columns.names, columns.values.tolist()) == (("mass", "größe"), VALUES)
    assert "--sheet" in notes(read_table(path))
    with pytest.raises(InputError, match="'raw', 'typed'"):
        read_table(path, sheet="other")
    with pytest.raises(InputError, match="no table"):
        read_table(path, sheet="empty")


def test_parquet_keeps_a_named_index(tmp_path):
    pd.read_csv(io.StringIO(CLEAN)).set_index("mass").to_parquet(tmp_path / "t.parquet")
    assert numeric_columns(read_table(tmp_path / "t.parquet")).values.tolist() == VALUES


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_survive_any_dialect(read, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 30), rng.integers(2, 6)
    table = pd.DataFrame(rng.normal(size=shape) * 10.0 ** rng.integers(-8, 8, shape[1]))
    table = table.add_prefix("größe in ").mask(rng.random(shape) < 0.1).assign(city="St. Éloi, N")
    separator, decimal = [",.", ";.", ";,", "\t.", "\t,", " .", ",,"][seed % 7]
    text = table.to_csv(sep=separator, decimal=decimal, index=False, na_rep="NA")
    title = ["", "Results\n", "Results, 2024; draft 3\n\n"][seed % 3]
    frame = read((title + text).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    assert list(frame.columns) == list(table.columns)
    np.testing.assert_allclose(frame.iloc[:, :-1].astype(float), table.iloc[:, :-1], rtol=1e-11)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.text(' \t\n\n\n,;"#.-1230ab', max_size=40))
def test_any_text_is_read_or_refused_on_purpose(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    try:
        values = numeric_columns(read_table(path)).values
    except InputError:
        return
    assert np.isfinite(values).all()


@pytest.mark.parametrize("name", ["\u2212", "铃静嘉敬", "Ломи", "µm", "é", "✅"])
def test_utf_8_is_never_taken_for_windows_1252(read, name):
    assert list(read(f"a{name}\n1.5\n").columns) == [f"a{name}"]


def test_a_slip_in_the_first_row_of_one_column_is_not_a_name(read):
    with pytest.raises(InputError, match="'mass' must hold numbers, but line 2"):
        numeric_columns(read("mass\nabout 3\n1\n2\n3\n"))


def test_headings_and_cells_wrapped_over_lines(read):
    frame = read('"body\nmass","wing\n(mm)",note\n1.5,2,"said ""no"",\n3,4"\n5,6,\n')
    assert list(frame.columns) == ["body mass", "wing (mm)", "note"]
    assert numeric_columns(frame).values.tolist() == [[1.5, 2], [5, 6]]
