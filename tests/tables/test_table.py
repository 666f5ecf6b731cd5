"""The reader of tables, on files as people save them."""

import csv
import gzip
import io
import json
import sys
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.errors import InputError
from simulator.results.csvfile import as_text
from simulator.tables import TableFile, file, read_table, records

CLEAN = "time_s,size,name\n0.5,374,a\n1.25,1313,b\n1234.5,12000,c\n"


@pytest.fixture
def read(tmp_path):
    def call(content, *layout, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, layout or ("time_s", "size"))

    return call


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, gzip": gzip.compress(CLEAN.encode("utf-16")),
    "percentages": CLEAN.replace("0.5", "50%").replace("1.25", "125.0 %"),
    "full widths": CLEAN.replace("0.5", "\uff10\uff0e\uff15"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas, quoted": 'time_s,size,name\n"0,5",374,a\n"1,25","1313,0",b\n"1234,5",12000,c\n',
    "thousands commas": 'time_s,size,name\n0.5,374,a\n1.25,"1,313",b\n"1,234.5","12,000",c\n',
    "thousands points": "time_s;size;name\n0,5;374;a\n1,25;1.313;b\n1.234,5;12.000;c\n",
    "thousands spaces": "time_s;size;name\n0,5;374;a\n1,25;1\u00a0313;b\n1 234,5;12\u202f000;c\n",
    "header in words": CLEAN.replace("time_s,size,name", " Time (s) ,SIZE,Name "),
    "all quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "points and exponents": CLEAN.replace("374", "374.0").replace("12000", "1.2e4").replace("0.5", "5E-1"),
    "empty rows": CLEAN.replace("a\n", "a\n\n  \n,,\n") + ",,\n\n",
    "title": 'Export of "May; 2024\n\nsep=,\n' + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "a prompt over lines": CLEAN.replace("name\n", "name,prompt\n")
    .replace("a\n", 'a,"one,\n""two"""\n')
    .replace("b\n", f"b,{'x' * 200_000}\n")
    .replace("c\n", "c,\n"),
    "gzip": gzip.compress(CLEAN.encode()),
}
OBJECTS = [
    {"time_s": 0.5, "size": 374, "name": "a"},
    {"name": "b", "size": "1313", "time_s": 1.25, "more": [1]},
    {"time_s": 1234.5, "size": 12000.0, "name": "c"},
]
SAVED |= {
    "JSON Lines": "\n \n".join(map(json.dumps, OBJECTS)),
    "JSON Lines, gzip": gzip.compress("\r\n".join(map(json.dumps, OBJECTS)).encode()),
    "JSON objects one after another": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "JSON from pandas": json.dumps({key: dict(enumerate(row[key] for row in OBJECTS)) for key in OBJECTS[0]}),
    "JSON array": json.dumps(OBJECTS, indent=1),
    "JSON array under a key": json.dumps({"count": 3, "tags": ["x"], "requests": OBJECTS}),
    "JSON columns": json.dumps({"n": 3, "other": [1]} | {key: [row[key] for row in OBJECTS] for key in OBJECTS[0]}),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, way):
    found = read(SAVED[way])
    assert found.numbers("time_s").tolist() == [0.5, 1.25, 1234.5]
    assert found.numbers("size", whole=True).tolist() == [374, 1313, 12000]
    assert found.text("name") == ["a", "b", "c"]


@given(
    st.lists(st.tuples(st.floats(0, 1e9), st.text("ab,;\t\"'\n=-é", max_size=6).map(str.strip)), min_size=1),
    st.sampled_from(",;\t"),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, separator):
    rows = [(0.5, "first"), *rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "name"), *((x, as_text(name)) for x, name in rows)])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    found = read_table(path, ("x", "name"))
    assert list(zip(found.numbers("x"), found.text("name"), strict=True)) == rows


@pytest.mark.parametrize(
    ("cells", "whole", "expected"),
    [
        ("1,234 5", False, [1.234, 5]),  # semicolons go with decimal commas
        ("1.234 2.500", False, [1.234, 2.5]),
        ("1.234 950 0.25", False, [1.234, 950, 0.25]),
        ("1.234 950 0,25", False, [1234, 950, 0.25]),
        ("1.000 1.000.000", True, [1000, 1e6]),
        ("1,000 374,000 0,000", True, [1, 374, 0]),
        ("1.234 950", False, None),
        ("1.000 950", True, None),
    ],
)
def test_a_mark_is_for_decimals_or_thousands_as_its_column_shows(read, cells, whole, expected):
    found = read("time_s;size\n" + "".join(f"0;{cell}\n" for cell in cells.split()))
    if expected:
        assert found.numbers("size", whole=whole).tolist() == expected
    else:
        with pytest.raises(InputError, match=r"line 2: size is '1\.\d+', whose mark may be for decimals or for thous"):
            found.numbers("size", whole=whole)


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "n/a", "#DIV/0!", "about 3", "-1", "3.5", "1e99", "9" * 400])
def test_a_bad_cell_is_named_by_its_line(read, cell):
    # Past several blocks, under a title, and after an empty row and a cell of two lines.
    text = 'Title\ntime_s,size,note\n\n0,1,"a\nb"\n' + f"0,1,{'x' * 100}\n" * 3000 + f"0,{cell},\n"
    with pytest.raises(InputError, match=r"table\.csv, line 3006: size should be a whole number from 0 to 1,000,"):
        read(text).numbers("size", low=0, high=1000, whole=True)


def test_a_column_may_take_its_decimal_mark_from_another(read):
    for text, size in (('0.5,"1,024"', 1024), ("0,5;1.024", 1024), ("0,5;1,024", 1.024), ("0.5;1,024", 1024)):
        separator = ";" if ";" in text else ","
        found = read(f"time_s{separator}size\n{text}\n1{separator}8")
        assert found.numbers("size", marked_like="time_s").tolist() == [size, 8]


def test_whole_numbers_in_a_file_of_commas_have_thousands(read):
    assert read('time_s,size\n0,"1,000"\n0,8').numbers("size", whole=True).tolist() == [1000, 8]


def test_identifiers_that_a_spreadsheet_rounded_are_refused(read):
    assert read("time_s,size\n0,1E3\n0,ACE+1").identifiers("size") == ["1E3", "ACE+1"]
    with pytest.raises(InputError, match=r"line 3: size is 4\.40012E\+17: a spreadsheet has rounded it"):
        read("time_s,size\n0,7\n0,4.40012E+17").identifiers("size")


def test_cells_that_may_be_missing_are_nan(read):
    values = read("time_s,size\n0,-\n1, 7\n2,\n3,-99\n").numbers("size", low=0, missing=["-", "", "-99"])
    np.testing.assert_equal(values, [np.nan, 7, np.nan, np.nan])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time_s,size\n0,1\n0,5,374\n", "line 3: has 3 cells, and the header has 2"),
        ("time_s,size,name\n0,1,a\n0,374\n", "line 3: has 2 cells, and the header has 3"),
        ('time_s,size\n0,1\n0,"1\n0,2\n', "line 3: a quoted cell is not closed"),
        ("id,time_s,size\n1,0,1\n2,1,2\nTotal:,1,3\n,,\n", "line 4: 'Total:' marks a summary of the rows above"),
        ("time_s,size,Size\n0,1,2\n", "2 columns are named size"),
        ("when;size\n0,5;1,5\n", "needs the columns time_s, size. It has when, size."),
        ("", "It is empty"),
        (b"time_s,size\n\x81\x00\x8d", "is not text in UTF-8, UTF-16 or Windows-1252"),
        (b"PK\x03\x04\x14", "is a workbook or an archive"),
        ("time_s,size\n0,#####\n", "a column too narrow"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
        ('{"time_s": 0, "size": 1}\n\n{"time_s": 0, "si', "line 3, column 15: is not valid JSON"),
        ('{"time_s": 0, "size": 1}\n{"time_s": 0}', "line 2: size should be a number, but is empty"),
        ('{"time_s": 0, "size": 1}\n{"time_s": 0, "size": true}', "line 2: size should be a number, not 'True'"),
        ('{"time_s": 0, "size": 1}\n[1]', "line 2: should be a JSON object"),
        ('{"time_s": 0, "size": 1,}', "no comma before a closing bracket"),
        ('{"time_s": [0, 1], "size": [1]}', "time_s has 2, size has 1"),
        ('{"time_s":' + "[" * 100_000, "nested too deeply"),
        ("time_s,size\n" + "1" * 10_000_001, "line 2: is longer than the limit of 10,000,000"),
        ("a," * 10_001, "limit of 10,000 columns"),
        (json.dumps(dict.fromkeys(range(10_001))), "limit of 10,000 keys"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError) as refusal:
        read(content).numbers("size")
    assert message in str(refusal.value)


def test_a_label_that_recurs_is_no_summary(read):
    assert len(read("task,time_s,size\nsum,0,1\nchat,1,2\nsum,2,3")) == 3


def test_half_of_an_emoji_stays_as_it_was_spelt(read):
    found = read('{"user": "a\\ud83d", "b\\ud83d": 1}', "user")
    assert (found.text("user"), found.names) == (["a\\ud83d"], ["user", "b\\ud83d"])


def test_files_read_whole_are_limited(read, monkeypatch):
    monkeypatch.setattr(file, "MAX_CELLS", 8)
    with pytest.raises(InputError, match="limit of 8 cells"):
        read(CLEAN)
    monkeypatch.setattr(records, "MAX_JSON_CHARACTERS", 20)
    with pytest.raises(InputError, match="Save it as JSON Lines"):
        read(SAVED["JSON array"])


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "gone.csv", ("a",))
    with pytest.raises(InputError, match="not a plain file"):
        read_table(tmp_path, ("a",))


def test_keys_inside_objects_go_by_dotted_names(read):
    found = read('{"usage": {"tokens": 3}}\n{"usage": {"tokens": 4}}', "usage.tokens")
    assert found.numbers("usage.tokens").tolist() == [3, 4]


def test_parquet(tmp_path, monkeypatch):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    count = 20_000  # more than a batch
    when = pa.array(np.arange(count) * 1000 + 1_700_000_000 * 10**9, pa.timestamp("ns", "Asia/Tokyo"))
    usage = [{"tokens": row} for row in range(count - 1)] + [None]
    pq.write_table(pa.table({"When": when, "usage": usage, "ids": [[1]] * count}), tmp_path / "t.parquet")
    found = read_table(tmp_path / "t.parquet", ("when", "usage.tokens"))
    np.testing.assert_equal(found.dates("when"), np.arange(count) / 1e6)
    np.testing.assert_equal(found.numbers("usage.tokens", missing=[""])[:-1], np.arange(count - 1))
    with pytest.raises(InputError, match=f"row {count}: usage.tokens"):
        found.numbers("usage.tokens")
    parquet = TableFile(tmp_path / "t.parquet", [])
    assert (parquet.is_longer_than(count - 1), parquet.is_longer_than(count)) == (True, False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"balance-sim\[parquet\]"):
        read_table(tmp_path / "t.parquet", ("when",))


MOMENTS = [datetime(2023, 12, 31, 11, 59, 58), datetime(2023, 12, 31, 12, 0, 3), datetime(2024, 1, 2, 0, 5, 0)]


def dates(read, cells):
    return read("when\tsize\n" + "".join(f"{cell}\t1\n" for cell in cells), "when", "size").dates("when")


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f0Z", "%Y/%m/%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S,%f", "%m/%d/%y %H:%M:%S", "%d %b %Y %H:%M:%S", "%B %d, %Y, %I:%M:%S%p", "%d-%b-%y %H:%M:%S",
        "%a, %d %b %Y %H:%M:%S GMT", "%d/%b/%Y:%H:%M:%S +0100", "%Y-%m-%d %H:%M:%S UTC", " %Y%m%dT%H%M%S ",
        "%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S UTC %Y", "%Y-%m-%d %H:%M:%S +0100 CET",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)",
    ],
)  # fmt: skip
def test_spellings_of_dates(read, spelling):
    assert dates(read, [moment.strftime(spelling) for moment in MOMENTS]).tolist() == [0, 5, 129_902]


def test_gnettracks_dates(read):
    assert dates(read, [f"{moment:%Y.%m.%d_%H.%M.%S}" for moment in MOMENTS]).tolist() == [0, 5, 129_902]


def test_time_zones_may_be_mixed_but_not_left_off(read):
    zones = [timezone(timedelta(hours=hours)) for hours in (0, 5.5, -8)]
    cells = [moment.replace(tzinfo=UTC).astimezone(zone) for moment, zone in zip(MOMENTS, zones, strict=True)]
    assert dates(read, cells).tolist() == [0, 5, 129_902]
    with pytest.raises(InputError, match=r"line 3: .* has no time zone"):
        dates(read, [cells[0], MOMENTS[1]])


def test_day_and_month_are_told_apart_only_where_it_matters(read):
    assert dates(read, ["1/2/2024 9:00", "1/2/2024 9:01"]).tolist() == [0, 60]
    with pytest.raises(InputError, match="tells the day from the month"):
        dates(read, ["1/2/2024 9:00", "2/2/2024 9:00"])
    with pytest.raises(InputError, match="line 3: when should be a date"):
        dates(read, ["13/2/2024 9:00", "2/14/2024 9:00"])


@pytest.mark.parametrize(("cell", "message"), [("07:12.5", "mm:ss.0, has dropped"), ("11:07:12", "has no date")])
def test_a_cell_format_that_dropped_part_of_the_time_is_named(read, cell, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        dates(read, [cell])
