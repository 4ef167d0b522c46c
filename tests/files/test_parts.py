"""A folder, a zip and a workbook are read like the files or the sheets in them."""

import gzip
import io
import struct
import tracemalloc
import zipfile
from datetime import date, datetime, time

import duckdb
import pytest
import xlsxwriter

from freshrec.files import FileError, parts

HEADER = "user,item,rating,timestamp\n"
LINES = [f"u{n},i{n},4,{1_700_000_000 + n}\n" for n in range(12)]
ROWS = [(f"u{n}", f"i{n}", 4, 1_700_000_000 + n) for n in range(12)]
FILMS = "movieId,title,genres\ni0,Heat,crime\n"


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def workbook(sheets, finish=lambda book: None):
    packed = io.BytesIO()
    with xlsxwriter.Workbook(packed, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        finish(book)
    return packed.getvalue()


@pytest.fixture(params=["folder", "zip"])
def holding(request, tmp_path):
    """The path of a folder or a zip with these files."""

    def holding(members):
        path = tmp_path / "export"
        if request.param == "zip":
            path.write_bytes(zipped(members))
            return path
        for name, content in members.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return holding


def test_parts_are_one_table_with_one_summary(load, holding):
    members = {f"day={n}/part.csv": HEADER + line for n, line in enumerate(LINES)}
    members["day=3/part.csv"] = gzip.compress(("Day three\n\n" + HEADER + LINES[3]).encode())
    members["day=5/part.csv"] += "u5,,4,1700000000\n"
    others = "_SUCCESS", ".DS_Store", "__MACOSX/a", "README.txt", "chart.png", "~$open.xlsx"
    path = holding(members | dict.fromkeys(others, "a b c\n") | {"none.csv": "", "h.csv": HEADER})
    loaded = load(path)
    assert loaded.rows == ROWS
    assert [(row.path, row.line) for row in loaded.bad] == [(f"{path}/day=5/part.csv", 3)]
    assert str(loaded.summary).startswith(f"{path}: 13 parts, each text separated by commas\n")
    assert str(loaded.summary).count("columns:") == 1


def test_many_named_files_have_one_summary(load):
    loaded = load(*(HEADER + line for line in LINES))
    assert loaded.rows == ROWS
    assert str(loaded.summary).count("columns:") == 1


def test_a_few_named_files_may_each_have_their_own_order_of_dates(load):
    loaded = load("user,item,date\nu,i,13/01/1970\n", "user,item,date\nu,j,01/14/1970\n")
    assert loaded.batch.times.tolist() == [12 * 86_400, 13 * 86_400]


def test_a_part_has_the_ids_that_it_has_alone(load, holding):
    contents = [HEADER + LINES[0] * 2, HEADER + LINES[0] + "u,7.0,1,1700000009\n"]
    contents.append(HEADER + "7.0,i1,4,1700000020\n")
    together = load(holding({f"{n}.csv": content for n, content in enumerate(contents)}))
    assert together.messages == load(*contents).messages
    assert together.batch.users[-1] == "7"


def test_a_date_in_one_part_settles_the_order_in_another(load, holding):
    members = {"a.csv": "user,item,date\nu,i,01/02/1970\n", "b.csv": "user,item,date\n"}
    with pytest.raises(FileError, match=r"export/a\.csv: line 2: the date .* --date-order"):
        load(holding(members))
    members["b.csv"] += "u,j,13/02/1970\n"
    assert load(holding(members)).batch.times.tolist() == [31 * 86_400, 43 * 86_400]


def test_parts_that_were_cut_from_one_file_share_its_header_and_keep_its_order(load, holding):
    members = {f"part-{n}": f"i{n},u{n},4\n" for n in range(12)}
    members["part-0"] = "item,user,stars\n" + members["part-0"]
    loaded = load(holding(members))
    assert [row[:3] for row in loaded.rows] == [row[:3] for row in ROWS]
    assert 0 < loaded.rows[-1][3] - loaded.rows[0][3] < 1


def test_parts_in_parquet_and_json(load, holding, tmp_path):
    members = {"manifest.json": '{"files": 4}'}
    for n in range(2):
        row = f"'u{n}' AS user, 'i{n}' AS item, 4 AS rating, {1_700_000_000 + n} AS ts"
        duckdb.execute(f"COPY (SELECT {row}) TO '{tmp_path}/one' (FORMAT parquet)")
        members[f"{n}.parquet"] = (tmp_path / "one").read_bytes()
    members["2.json"] = '[{"user": "u2", "item": "i2", "rating": 4, "ts": 1700000002}]'
    members["3.json"] = '{"user_id": "u3", "item": "i3", "rating": 4, "ts": 1700000003}\n{"a'
    loaded = load(holding(members))
    assert loaded.rows == ROWS[:4]
    assert [(row.path[-6:], row.line) for row in loaded.bad] == [("3.json", 2)]


def test_events_and_catalogue_come_from_one_place(load, holding):
    tables = {"ratings.csv": HEADER + LINES[0], "movies.csv": FILMS, "notes.txt": "Call me soon\n"}
    path = holding(tables | {"links.csv": "movieId,imdbId\ni0,7\n"})
    loaded = load(path, items=path)
    assert loaded.batch.ops[0].title == "Heat"
    assert (loaded.summary.catalogue, loaded.rows[1:]) == (1, ROWS[:1])
    assert f"not read, as other data: {path}/links.csv, {path}/notes.txt\n" in str(loaded.summary)


def test_a_part_that_lacks_a_column_of_its_fellows_stops_the_read(load, holding):
    path = holding({"a.csv": HEADER + LINES[0], "b.csv": HEADER.replace("user", "x") + LINES[1]})
    with pytest.raises(FileError, match=r"b\.csv: cannot tell which column is the user"):
        load(path)


def test_a_path_picks_a_part(load, holding):
    path = holding({"ml/ratings.dat": "u0::i0::4::1700000000\n", "ml/movies.dat": "i0::Heat::a\n"})
    with pytest.raises(FileError, match=r"cannot tell which of 'ml/movies.dat', 'ml/ratings.dat'"):
        load(path)
    assert load(path / "ml/ratings.dat", items=path / "ml/movies.dat").rows[1:] == ROWS[:1]
    with pytest.raises(FileError, match=r"(?i)no such"):
        load(path / "ratings")


def test_nothing_to_read(load, holding):
    with pytest.raises(FileError, match="holds no file of data"):
        load(holding({"_SUCCESS": ""}))


def test_a_member_is_never_written_outside_the_scratch_folder(load, tmp_path):
    outside = tmp_path / "outside.csv"
    assert load(zipped({"../" * 20 + str(outside): HEADER + LINES[0]})).rows == ROWS[:1]
    assert not outside.exists()


def test_cells_of_a_workbook(load):
    rows = [
        ["Ratings, as exported; do not edit"],
        [],
        [None, "Customer ID", "SKU", "Stars", "Date", "Comment"],
        [None, 7, "0042", 4.5, datetime(2023, 11, 14, 22, 13, 20), 'a "quote'],
        [None, None, 'two\nlines, "b"', 0.1 + 0.2, datetime(2023, 11, 15), True],
        [None, 123_456_789_012_345, 4.25, None, "2023-11-16"],
        [None, 1_234_567_890_123_456_789, "c", 1, date(2023, 11, 17)],
    ]

    def merge(book):
        book.worksheets()[0].merge_range("B4:B5", 7)

    loaded = load(workbook({"Sheet1": rows}, merge))
    assert loaded.rows == [
        ("7", "0042", 4.5, 1_700_000_000),
        ("7", 'two\nlines, "b"', 0.3, 1_700_006_400),
        ("123456789012345", "4.25", None, 1_700_092_800),
    ]
    assert loaded.faults == [(7, "bad_id")]


def test_sheets_are_parts(load, tmp_path):
    header, day = ["user", "item", "Date", "Time"], date(2023, 11, 14)
    sheets = {
        "About": [["Made for", "the shop"], ["Ask", "Ann"]],
        "2022": [header, ["u0", "i0", day, time(22, 13, 20)]],
        "2023": [header, ["u1", "i1", day, time(22, 13, 21)]],
        "Old": [header, ["u9", "i9", day, time(1)]],
        "Blank": [],
        "Products": [["sku", "name", "hidden"], ["i0", "Heat", True]],
    }
    path = tmp_path / "shop.xlsx"
    path.write_bytes(workbook(sheets, lambda book: book.get_worksheet_by_name("Old").hide()))
    loaded = load(path, items=path)
    assert (loaded.batch.ops[0].title, loaded.batch.ops[0].hidden) == ("Heat", True)
    assert loaded.rows[1:] == [(user, item, None, ts) for user, item, _, ts in ROWS[:2]]
    assert load(path / "2023").batch.users == ["u1"]
    assert load(zipped({"shop.xlsx": path.read_bytes()})).batch.users == ["u0", "u1"]


def repacked(book, name, change):
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    return zipped(members | {name: change(members[name])})


SMALL = workbook({"Sheet1": [["user", "item"], ["u", "i"]]})
SHEET = "xl/worksheets/sheet1.xml"


def declaring(packed, size):
    """The archive with another unpacked size for its last member."""
    at = packed.rindex(b"PK\x01\x02") + 24
    return packed[:at] + struct.pack("<I", size) + packed[at + 4 :]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (declaring(zipped({"a.csv": HEADER}), 4 * 10**9), "limit of 200 times its size"),
        (declaring(SMALL, 4 * 10**9), "limit of 1 GB; save its sheets as CSV"),
        (declaring(SMALL, 5 * 10**8), "limit of 200 times its size"),
        (declaring(zipped({"a.csv": LINES[0] * 10**6}), 1_000), "damaged"),
        (zipped({"a.zip": zipped({"a.csv": HEADER})}), "a zip inside a zip"),
        (zipped({"a.csv": HEADER}, zipfile.ZIP_BZIP2), "a rare compression"),
        (zipped({"a.csv": HEADER})[:-30], "damaged or cut short"),
        (repacked(SMALL, SHEET, lambda xml: xml[:-60]), "the workbook cannot be read"),
        (b"\xd0\xcf\x11\xe0 and no more", "the workbook cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_unpacked_is_refused_unread(load, content, message):
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match=message):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 5 * 10**6
    finally:
        tracemalloc.stop()


def test_a_zip_of_too_many_files_is_refused(load, monkeypatch):
    monkeypatch.setattr(parts, "MAX_ZIP_MEMBERS", 2)
    with pytest.raises(FileError, match="over the limit of 2 files"):
        load(zipped(dict.fromkeys("abc", HEADER)))


def test_a_gzip_that_grows_too_much_is_refused(load, monkeypatch):
    monkeypatch.setattr(parts, "_FREE_BYTES", 10**6)
    with pytest.raises(FileError, match="limit of 200 times its size"):
        load(gzip.compress((LINES[0] * 10**6).encode()))


@pytest.mark.parametrize(
    "content",
    [
        repacked(SMALL, SHEET, lambda xml: xml.replace(b'r="B2"', b'r="CA1000000"')),
        workbook({"Sheet1": [["x" * 32_000] * 100] * 200}),
    ],
    ids=["a far cell", "one long text in every cell"],
)
def test_a_small_workbook_cannot_take_all_memory(load, monkeypatch, content):
    monkeypatch.setattr(parts, "MAX_WORKBOOK_MEMORY", 2 * 10**8)
    assert len(content) < 100_000
    with pytest.raises(FileError, match="GB of memory; save its sheets as CSV"):
        load(content)
