import zipfile

import numpy as np
import openpyxl
import pytest

from dbench.errors import InputError
from dbench.inputs import cells
from dbench.inputs.factors import Description, as_factors
from dbench.inputs.ids import check_column_options, split_off_ids
from dbench.inputs.options import TableOptions
from dbench.inputs.table import FACTORS, read_table

VALUES = [[0.25, 3], [1234.5, 7], [-1.5, 3]]
ROWS = "0.25,3\n1234.5,7\n-1.5,3\n"
SHEET = [["size", "x"], *VALUES]


@pytest.fixture
def read(tmp_path):
    def read(content, expected_rows=None, **given):
        path = tmp_path / "table.txt"
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        else:
            book = openpyxl.Workbook()
            for name, rows in content.items():
                sheet = book.create_sheet(name)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        options = TableOptions(**given)
        table = read_table(path, FACTORS, options, expected_rows=expected_rows)
        check_column_options([table], options)
        return as_factors(
            Description(split_off_ids(table, options, FACTORS)[0], np.arange(table.row_count)), options
        )

    return read


@pytest.mark.parametrize(
    "content",
    [
        "size,x\n" + ROWS,
        "size;x\n0,25;3\n1234,5;7\n-1,5;3\n",
        "size;x\n0,25;3\n1.234,5;7\n−1,5;3\n",
        "size;x\n0,25;3\n1\u00a0234,5;7\n-1,5;3\n",
        'size,x\n"0,25",3\n"1234,5",7\n"-1,5",3\n',
        'size,x\n0.25,3\n"1,234.5",7\n-1.5,3\n',
        "size\tx\n2.5e-01\t3.0\n1234.5\t7.\n-1.5\t3\n",
        "  size   x\n  0.25   3\n1234.5 \t 7\n  -1.5   3\n",
        "size x\n0,25 3\n1234,5 7\n-1,5 3\n",
        "# size x\n0.25 3\n1234.5 7\n-1.5 3\n",
        "sep=;\nsize;x\n0.25;3\n1234.5;7\n-1.5;3\n",
        "My factors\n\nsize,x\n" + ROWS,
        "Run 3, second try\nsize,x\n" + ROWS,
        "Measured,\n,\nsize,x\n" + ROWS,
        "# Saved: 2020-01-13\nsize, x\n0.25, 3\n\n  \n1234.5, 7\n-1.5, 3\n,\n",
        ",size,x,\n0,0.25,3,\n1,1234.5,7,\n2,-1.5,3,\n",
        "Unnamed: 0,size,x\n7,0.25,3\n2,1234.5,7\n9,-1.5,3\n",
        '"size" "x"\n"1" 0.25 3\n"2" 1234.5 7\n"3" -1.5 3\n',
        "size,Sample ID,x\n0.25,11,3\n1234.5,15,7\n-1.5,12,3\n",
        "file,size,x\na.png,0.25,3\nb.png,1234.5,7\nc.png,-1.5,3\n",
        {"Data": SHEET},
        {"Data": [[], ["Title"], *([None, *row] for row in SHEET)]},
        {"Data": [["size", "x"], ["0,25", "3"], ["1234,5", "7"], ["-1,5", "3"]]},
        {"Read me": [["About"], ["size", "in metres"]], "Data": SHEET},
        {"codes": [[1, 2], [3, 4]], "Factors": SHEET},
    ],
)
def test_saved_forms_give_the_clean_result(read, content):
    factors = read(content)
    assert factors.names == ("size", "x")
    assert factors.values.tolist() == VALUES


@pytest.mark.parametrize("above", ["", "A title\n", "# a comment, of, three\n"])
def test_without_a_header_the_first_row_is_kept(read, above):
    assert read(above + ROWS).values.tolist() == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1.5,2\ninf,4\n2.5,5\n", "line 3: column 'a' has 'inf'"),
        ("oops,1\n" + ROWS, "line 1: 'oops' in column 1 is not a number"),
        ("a\nabout 0.25\n1.5\n2.5\n", "line 2: 'about 0.25'"),
        ("a,b\n1_0,2\n" + ROWS, "line 2: '1_0'"),
        ("a,b\n" + ROWS + "4\n" + ROWS, "line 5 should have 2 cells, not 1"),
        ("a,b\n" + ROWS + "4,5,6\n", "line 5 should have 2 cells, not 3"),
        ('a,b\n"1,2\n' + ROWS, "line 2: .*quotation marks"),
        ("a;b\n0,5;1\n0.5;2\n", "line 2: '0,5' has a decimal comma, but '0.5' on line 3"),
        ("kind,b\nx,1\nx,5\nTotal,6\n", "line 4: 'Total' starts a summary row"),
        ("kind,b\nx,1\n#REF!,5\nx,6\n", "line 3: column 'kind' has '#REF!'"),
        ("a,a\n" + ROWS, "several columns named 'a'"),
        ("\n\n", "is empty"),
        ("a,b\n", "no rows"),
        ({"One": SHEET, "Two": SHEET}, "several sheets with data: One, Two"),
    ],
)
def test_faults_are_named_with_their_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "place", "labelled"),
    [
        ("a,b\n1.5,2\nNaN,4\n2.5,5\n", "line 3: column 'a'", [0, 2]),
        ("nan,nan\n" + ROWS, "line 1: column 1", [1, 2, 3]),
        (",5\n" + ROWS, "line 1: column 1", [1, 2, 3]),
        ("kind,b\nx,1\nn/a,5\nx,6\n", "line 3: column 'kind'", [0, 2]),
        ({"Data": [*SHEET, ["=A2+1", 2]]}, "line 5: column 'size'", [0, 1, 2]),
    ],
)
def test_a_gap_leaves_its_row_unlabelled(read, content, place, labelled, caplog):
    assert read(content).labelled.tolist() == labelled and f"{place} has no value" in caplog.text


@pytest.mark.parametrize(
    ("content", "option", "outcomes"),
    [
        ("a;b\n1,234;5\n2;5\n", "decimal", {"comma": [[1.234, 5], [2, 5]], "point": [[1234, 5], [2, 5]]}),
        ("a\n3,25\n3,75\n", "decimal", {"comma": [[3.25], [3.75]]}),
        ("0,1\n4,5\n4,5\n", "header", {"yes": [[4, 5], [4, 5]], "no": [[0, 1], [4, 5], [4, 5]]}),
        ("0,0.5\n1,0.7\n2,0.1\n", "ignore_columns", {("1",): [[0.5], [0.7], [0.1]]}),
        ("t,a\n0,0.5\n1,0.7\n", "keep_columns", {("t",): [[0, 0.5], [1, 0.7]]}),
        ("a,b\n7,5\nA,5\n7,9\n", "categorical", {("a",): [[0, 5], [1, 5], [0, 9]]}),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(read, content, option, outcomes):
    with pytest.raises(InputError, match=rf"table.txt, line \d.*--{option.replace('_', '-')}"):
        read(content)
    for choice, values in outcomes.items():
        assert read(content, **{option: choice}).values.tolist() == values


def test_numbered_columns_are_a_header_when_something_shows_it(read):
    assert read("0,1\n0.5,0.25\n1.0,2.0\n").values.tolist() == [[0.5, 0.25], [1, 2]]
    assert read(",0,1\n0,4,5\n1,4,5\n").values.tolist() == [[4, 5], [4, 5]]
    assert len(read("0,1\n4,5\n4,5\n", expected_rows=2).values) == 2
    assert len(read("0,1\n4,5\n4,5\n", expected_rows=3).values) == 3


def test_a_sampled_index_is_never_taken_silently(read, caplog):
    rows = [f"{n * 7 % 101},0.5" for n in range(40)]
    with pytest.raises(InputError, match="column 1 numbers the rows"):
        read("\n".join(rows))
    read("\n".join(f"0.5,{row}" for row in rows))
    assert "column 2 is taken as data" in caplog.text


def test_repeating_id_and_row_columns_are_factors(read):
    assert read("row,id\n4,1\n4,2\n5,1\n").names == ("row", "id")


def test_categories_are_numbered_in_sorted_order_however_accents_are_stored(read, caplog):
    factors = read("forme,côté\nthé,gauche\ncafe\u0301,droite\ncafé,gauche\nThé,droite\n")
    assert factors.categories == {"forme": ["Thé", "café", "thé"], "côté": ["droite", "gauche"]}
    assert factors.values.tolist() == [[2, 1], [1, 0], [1, 1], [0, 0]]
    assert "'Thé' and 'thé'" in caplog.text
    assert read("cube,red\nball,red\ncube,blue\n").values.tolist() == [[1, 1], [0, 1], [1, 0]]


def test_beside_a_plus_a_dash_is_a_class(read):
    factors = read("drug,b\n+,1\n-,5\n,4\n++,6\n-,5\n")
    assert factors.labelled.tolist() == [0, 1, 3, 4] and factors.categories == {"drug": ["+", "++", "-"]}


def test_a_class_that_may_be_a_slip_is_announced(read, caplog):
    read("shape,x\n" + "cube,1\nball,2\n" * 12 + "cbue,1\n")
    assert "line 26: 'cbue' in column 'shape' occurs only once" in caplog.text


def test_what_is_left_out_is_announced(read, caplog):
    read("A title\nid,a\n4,0.5\n9,0.5\n")
    assert "skipped line 1 ('A title')" in caplog.text
    assert "column 'id' labels the rows" in caplog.text


def test_stored_numbers_have_no_thousands_point(read):
    with pytest.raises(InputError, match="decimal comma"):
        read({"Data": [["a"], [1.234], ["0,5"]]})


def test_misspelt_column_option(read):
    with pytest.raises(InputError, match="Did you mean size"):
        read("size,x\n" + ROWS, ignore_columns=("sise",))


def test_size_limits(read, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(cells.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        read_table(tmp_path / "huge.csv", FACTORS, TableOptions())
    monkeypatch.setattr(cells, "MAX_TABLE_CELLS", 5)
    for content in (ROWS, ROWS.replace(",", " "), {"Data": SHEET}):
        with pytest.raises(InputError, match="limit of 5 cells"):
            read(content)
    monkeypatch.setattr(cells, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="100 bytes when unpacked"):
        read({"Data": SHEET})


def test_damaged_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<")
    with pytest.raises(InputError, match="not a readable workbook"):
        read_table(tmp_path / "a.xlsx", FACTORS, TableOptions())


@pytest.mark.parametrize("seed", range(150))
def test_random_mixtures_of_quirks_keep_every_value(read, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rng.integers(12, 90), rng.integers(2, 6))) * 10.0 ** rng.integers(-6, 6)
    separator = str(rng.choice([",", ";", "\t", " ", ", "]))
    mark = "." if "," in separator else str(rng.choice([".", ","]))
    rows = [[repr(value).replace(".", mark) for value in row] for row in values.tolist()]
    if rng.random() < 0.7:
        rows.insert(0, [f"z{column}" for column in range(values.shape[1])])
        if rng.random() < 0.5:
            rows = [[str(number - 1) if number else "", *row] for number, row in enumerate(rows)]
    lines = [separator.join(row) for row in rows]
    lines.insert(rng.integers(len(lines)), "")
    title = str(
        rng.choice(["", "Codes\n", "Latent codes of the second model, as exported for the paper\n\n"])
    )
    np.testing.assert_array_equal(read(title + "\n".join(lines)).values, values)
