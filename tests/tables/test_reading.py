import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marglik import InputError
from marglik.tables import formats, numeric_columns, read_table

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
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "markers": SPACED.replace("größe\n", "größe\n>>>>>Begin Data<<<<<\n") + ">>>>>End<<<<<\n",
    "names after a prefix": "Data:  " + SPACED,
    "names after a per cent sign": "% " + SPACED,
    "keys and values": "".join(f"Gain {n}:,{n}.25\n" for n in range(30)) + CLEAN,
    "keys and words": "Operator,nobody\n" + CLEAN,
    "units without brackets": "mass,größe\nkg,cm\n" + BODY,
    "types": "mass\tgröße\n5n\t14n\n".replace("5n", "<dbl>").replace("14n", "<int>")
    + BODY.replace(",", "\t"),
    "a long preamble": "Some words about the survey, and more\n" * 5000 + CLEAN,
    "a long footer": CLEAN + "\nRows,4\n" + "1) Provisional, as of 2024\n" * 3,
    "nul padding": "Unit 7\0\0\0\0\n" + CLEAN,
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
    "a base year": "mass,größe\n,2020=100\n" + BODY,
    "each name in a comment": "#mass\t\t#größe\n" + BODY.replace(",", "\t"),
    "blank rows": "\n\n" + CLEAN.replace("\n2", "\n\n  \n,\n2") + ",\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "excel's separator line": "sep=;\n" + SEMICOLONS,
    "total": CLEAN + "Total,1215\n",
    "footnote": CLEAN + "\nSource: the survey\n",
    "page number": CLEAN + "page 1\n",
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
        ("markers", "Read lines 3 to 6, with names from line 1"),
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
        ("0,1,2\n0.5,3,4\n", "--header 1", {"header": 1}, [[0.5, 3, 4]]),
        ("0,1,2\n0.5,3,4\n", "--header 0", {"header": 0}, [[0, 1, 2], [0.5, 3, 4]]),
        (
            "a,b\n1,2\n3,4\n5,7\n\nc,d\n7,8\n9,1\n2,3\n",
            "--header",
            {"header": 6},
            [[7, 8], [9, 1], [2, 3]],
        ),
        (
            "a,b\n1,2\n3,4\n5,7\n\nc,d\n7,8\n9,1\n2,3\n",
            "7 to 9",
            {"header": 1},
            [[1, 2], [3, 4], [5, 7]],
        ),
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
        ("a,b\n" + "1,2\n" * 600 + "3,4,5\n" + "1,2\n" * 600, "Line 602 has 3 cells"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "Line 3 has 2 values for 3 columns"),
        ("a,b\n1,2\n3,4\n5,6\nrestarted\n7,8\n9,1\n2,3\n", "Lines 2 to 4 and lines 6 to 8"),
        ('a,b,c\n1,x,2\n3,"y,4\n5,z,6\n7,w",8\n9,v,1\n', "opens on line 3 and closes on line 5"),
        ('a,b,c\n1,x,2\n3,"y,4\n7,"w,8\n9,v,1\n', "opens on line 3 and closes on line 4"),
        ('a,b\n1,2\n"3,4\n5,6\n', "quote"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\x81\x8d", "not text"),
        (",".join(["1.5"] * 6000), "limit is 5,000"),
    ],
)
def test_a_broken_file_gets_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls", "t.sav", "t.dta", "t.sas7bdat"])
def test_text_under_another_suffix_is_refused(read, name):
    with pytest.raises(InputError, match=name):
        read(CLEAN, name)


def test_missing_and_oversized_files(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(formats, "MAX_BYTES", 10)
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


def test_a_second_column_that_is_mostly_empty_is_still_a_column(read):
    frame = read("year,y\n" + "".join(f"{1950 + n},{'' if n % 9 else 2.5}\n" for n in range(40)))
    assert frame.count().to_dict() == {"year": 40, "y": 5}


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
    np.testing.assert_allclose(frame.iloc[:, :-1].astype(float), table.iloc[:, :-1], rtol=0)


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


def test_a_slip_lower_in_one_column_is_not_a_name(read):
    with pytest.raises(InputError, match="'mass' must hold numbers, but line 4"):
        numeric_columns(read("mass\n1.5\n2.5\nabout 3\n4.5\n5.5\n6.5\n7.5\n"))


def test_a_spreadsheet_error_between_spaces_is_missing_and_no_comment(read):
    assert read("a b\n1 #N/A\n2 3\n4 5\n").count().to_dict() == {"a": 3, "b": 2}


def test_headings_and_cells_wrapped_over_lines(read):
    frame = read('"body\nmass","wing\n(mm)",note\n1.5,2,"said ""no"",\n3,4"\n5,6,\n')
    assert list(frame.columns) == ["body mass", "wing (mm)", "note"]
    assert numeric_columns(frame).values.tolist() == [[1.5, 2], [5, 6]]


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ("Raman shift   Intensity (a.u.)", ["Raman shift", "Intensity (a.u.)"]),
        ("Energy (keV) Counts", ["Energy (keV)", "Counts"]),
        ("# shift, counts", ["shift", "counts"]),
        ("body mass height", ["column1", "column2"]),
        ("Operator: nobody", ["column1", "column2"]),
        ("XUNITS nm\nMINY 0.1\nXYDATA", ["column1", "column2"]),
        ("##PLACE=Ouro, Brazil", ["column1", "column2"]),
    ],
)
def test_names_come_only_from_a_line_that_fits(read, top, names):
    assert read(f"{top}\n1.5 2\n3 4\n").to_dict("list") == {names[0]: [1.5, 3], names[1]: [2, 4]}


@pytest.mark.parametrize("ids", ["#17 18 19", "#17 A18 A19", "#17 #18 #19", "17 #18 19"])
def test_a_label_that_starts_like_a_comment_is_a_row(read, ids):
    rows = "".join(f"{label},{n}.5\n" for n, label in enumerate(ids.split()))
    assert read("id,y\n" + rows)["y"].tolist() == [0.5, 1.5, 2.5]


def test_a_measurement_that_is_commented_out_stays_out(read):
    frame = read("x y\n1 5\n#2 99\n3 7\n")
    assert frame.to_numpy().tolist() == [[1, 5], [3, 7]]
    assert "from line 3" in notes(frame)


@pytest.mark.parametrize("row", ["error,error", "a,b", "about 3,2", "4,oops"])
@pytest.mark.parametrize("before", [2, 1000])
def test_a_slip_among_the_rows_cuts_none_off(read, row, before):
    frame = read("a,b\n" + "1.5,2\n" * before + f"{row}\n" + "3,4\n" * before)
    assert len(frame) == 2 * before + 1
    with pytest.raises(InputError, match=f"line {before + 2} has the text"):
        numeric_columns(frame)


def test_every_digit_is_kept(read):
    frame = read("a;b\n0,0000000000000000789;1\n0,30000000000000004;2\n")
    assert frame["a"].tolist() == [7.89e-17, 0.1 + 0.2]


def test_spaces_inside_cells_do_not_outvote_the_commas(read):
    frame = read("When,Age,Score\n" + "2021/01/01 at 1:02 PM,young,4\n" * 9)
    assert frame["Score"].tolist() == [4] * 9


def test_a_table_of_words_alone(read):
    frame = read("Survey 2024\n\nsex,smokes\n" + "f,no\nm,yes\n" * 8 + "Source: us\n")
    assert frame.to_dict("list") == {"sex": ["f", "m"] * 8, "smokes": ["no", "yes"] * 8}


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_labels_become_categories_and_missing_codes_missing(tmp_path, suffix):
    code, path = 9 if suffix == "sav" else "a", tmp_path / f"survey.{suffix}"
    missing = {"missing_ranges" if suffix == "sav" else "missing_user_values": {"age": [code]}}
    table = pd.DataFrame({"arm": [2, 1, 2], "age": [31, code, 45], "mood": [1, 2, 3]})
    labels = {"arm": {1: "placebo", 2: "drug"}, "mood": {1: "low", 3: "high"}}
    getattr(pyreadstat, f"write_{suffix}")(
        table, str(path), variable_value_labels=labels, **missing
    )
    frame = read_table(path)
    assert frame["arm"].tolist() == ["drug", "placebo", "drug"]
    assert frame["arm"].cat.categories.tolist() == ["placebo", "drug"]
    assert numeric_columns(frame).values.tolist() == [[31, 1], [45, 3]]
    assert "'mood' keeps its codes" in notes(frame)


def test_a_sas_transport_file(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"dose": [1.5, np.nan, 3]}), str(tmp_path / "t.xpt"))
    assert numeric_columns(read_table(tmp_path / "t.xpt")).values.tolist() == [[1.5], [3]]


ABOVE = [
    "Bench spectrometer export",
    "Results, 2024; draft 3",
    "Operator: nobody",
    "Integration time (ms): 100",
    "Gain = 1.5",
    "Exported{0}2024-01-31",
    "Serial{0}X17",
    "Rows{0}12",
    "# made by hand, in 2024",
    "[Settings]",
    '5" disk',
    "",
]
BETWEEN = ["--- start of data ---", ">>>>>Begin<<<<<", "[Data]", "# gain: 2", ""]
BELOW = ["--- end of data ---", "Source: the agency, 2024", "Checksum: 4711", "(c) 2024 Us", ""]


@pytest.mark.parametrize("seed", range(100))
def test_a_table_reads_back_from_any_wrapping(read, seed):
    rng = np.random.default_rng(seed)
    n_rows, width = rng.integers(4, 40), rng.integers(1, 6)
    separator, decimal = rng.choice(
        [",.", ";.", ";,", "\t.", "\t,", " .", "|."] if width > 1 else [",."]
    )
    table = pd.DataFrame(rng.normal(size=(n_rows, width)) * 10.0 ** rng.integers(-3, 6, width))
    table.columns = ["wave", "signal", "dark", "gain", "phase"][:width]
    if width > 2 and seed % 2:
        table["signal"] = rng.choice(["low", "high"], n_rows)
        table.loc[rng.random(n_rows) < 0.2, "dark"] = np.nan
    names, *rows = table.to_csv(
        sep=separator, decimal=decimal, index=False, na_rep="NA"
    ).splitlines()

    def some(lines, most):
        return [line.format(separator) for line in rng.choice(lines, rng.integers(most + 1))]

    prefix = rng.choice(["", "", "# ", "Data: "])
    lines = [
        "[Export]",
        *some(ABOVE, 12),
        prefix + names,
        *some(BETWEEN, 2),
        *rows,
        *some(BELOW, 4),
    ]
    frame = read("\n".join(lines))
    assert list(frame.columns) == list(table.columns)
    assert frame.to_csv(index=False) == table.to_csv(index=False)
