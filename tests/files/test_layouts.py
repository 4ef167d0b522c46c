"""Files as people save them load without flags, or say which flag they need."""

import gzip

import duckdb
import pytest

from freshrec.files import FileError, text

ROWS = [("7", "0042", 4.5, 1_700_000_000.0), ("8", "b", 3.0, 1_700_000_060.0)]
CSV = "userId,movieId,rating,timestamp\n7,0042,4.5,1700000000\n8,b,3,1700000060\n"
BODY = CSV.partition("\n")[2]

LAYOUTS = {
    "commas": CSV,
    "double colons": BODY.replace(",", "::"),
    "typed header": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
    + BODY.replace(",", "\t"),
    "capitals": "ITEM_ID,USER_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE\n"
    "0042,7,1700000000,Watch,4.5\nb,8,1700000060,CLICK,3\n",
    "dataframe": ",user,item,rating,date\n"
    "0,7,0042,4.5,2023-11-14 22:13:20\n1,8,b,3.0,2023-11-14 22:14:20\n",
    "json lines": '{"reviewerID":"7","asin":"0042","overall":4.5,"unixReviewTime":1700000000}\n'
    '{"user_id": 8, "item": "b", "rating": "3", "ts": 1700000060000}',
    "json array": '[\n {"user": 7, "item": "0042", "rating": 4.5, "ts": 1700000000},\n'
    ' {"user": 8.0, "item": "b", "rating": 3, "ts": 1700000060}\n]',
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "no header": BODY,
    "spaces": BODY.replace(",", "  "),
    "padded": CSV.replace(",", " , "),
    "byte order mark": "\ufeff" + CSV,
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "mixed line ends": CSV.replace("\n", "\r", 1).replace("0\n8", "0\r\n8"),
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,,\n"),
    "title": "Ratings by user, item and date\nExported today,,,\n\n" + CSV,
    "title, no header": "Our ratings\n" + BODY,
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CSV.splitlines()),
    "trailing commas": CSV.replace("0\n", "0,\n"),
    "repeated header": CSV.replace("\n8", "\nuserId,movieId,rating,timestamp\n8"),
    "float ids": CSV.replace("\n7", "\n7.0").replace("\n8", "\n8.0"),
    "date and time apart": "user,item,stars,Date,Time\n"
    "7,0042,4.5,14.11.2023,22:13:20\n8,b,3,14.11.2023,22:14:20",
    "unusual time name": CSV.replace("timestamp", "rated_at"),
    "gzip": gzip.compress(CSV.encode()),
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_loads_without_flags(load, content):
    loaded = load(content)
    assert loaded.rows == ROWS
    assert loaded.bad == []


@pytest.mark.parametrize("time", ["t", "to_timestamp(t)", "make_timestamp(t * 1000000)"])
def test_parquet_loads_and_its_path_is_no_pattern(load, tmp_path, time):
    duckdb.execute(
        f"""COPY (SELECT u AS user_id, i AS item_id, r::FLOAT AS rating, {time} AS ts FROM (VALUES
            (8, 'b', 3, 1700000060::BIGINT), (NULL, 'c', 1, 1), (7, '0042', 4.5, 1700000000)
        ) v(u, i, r, t)) TO '{tmp_path}/a' (FORMAT parquet)"""
    )
    loaded = load((tmp_path / "a").rename(tmp_path / "[a]*'; --"))
    assert loaded.rows == ROWS
    assert loaded.faults == [(2, "missing_field")]


def test_summary_gives_mapping_and_counts(load):
    printed = str(load(CSV + "9,b,x\x1b,1700000061\n").summary)
    assert "user = userId, item = movieId, rating = rating, ts = timestamp" in printed
    assert "2 events (2 rated), 2 users, 2 items, 1 rejected rows" in printed
    assert "log0 line 4: rating must be a number" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("who,what,score,time", "user=who,item=WHAT"),
        ("a,b,c,d", "user,item,rating,ts"),
        ("user_id,item,rating,customer_id", "user=1,ts=customer_id"),
    ],
)
def test_unclear_columns_name_the_flag_that_settles_them(load, header, columns):
    with pytest.raises(FileError, match="--columns"):
        load(f"{header}\n{BODY}")
    assert load(f"{header}\n{BODY}", columns=columns).rows == ROWS


def test_columns_can_drop_a_field_and_reach_into_json(load):
    line = '{"who": {"id": 7}, "item": "a", "rating": 3, "ts": 5}'
    assert load(line, columns="user=who.id,rating=").rows == [("7", "a", None, 5.0)]
    assert load("a,7,3,5", columns="item,user,-,ts").rows == [("7", "a", None, 5.0)]


def test_third_of_three_unnamed_columns_is_a_time_if_it_looks_like_one(load):
    assert load("7,a,1700000000").rows == [("7", "a", None, 1_700_000_000.0)]
    assert load("7,a,4").rows[0][2] == 4.0


def test_a_duration_is_not_taken_for_the_time(load):
    loaded = load("user,item,watch_time\n7,a,90\n7,b,30\n")
    assert loaded.batch.items == ["a", "b"]
    assert loaded.summary.files[0].ignored == ["watch_time"]
    assert load("user,item,date,time\n7,a,1970-01-02,35").batch.times[0] == 86_400


def test_other_encodings_are_named_not_guessed(load):
    content = "user,item,note\nZoë,a,x\n8,b,é\n".encode("cp1252")
    loaded = load(content)
    assert loaded.batch.users == ["8"]
    assert "--encoding" in loaded.bad[0].detail
    assert load(content, encoding="cp1252").batch.users == ["Zoë", "8"]


def test_line_numbers_survive_cells_of_several_lines_and_stray_quotes(load, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_LENGTH", 24)
    loaded = load('user,item,note\n1,"a\n\nb","x\ny"\n,c,\n2,"open,\n3,d,\n4,e,"ok"\n5,f,g,h\n')
    assert loaded.batch.items == ["a\n\nb", "d", "e"]
    assert loaded.faults == [(6, "missing_field"), (7, "bad_field"), (10, "bad_field")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (b"PK\x03\x04rest", {}, "damaged or cut short"),
        (gzip.compress(CSV.encode())[:-12], {}, "cut short"),
        (b"PAR1\x15 and no more", {}, "log0"),
        ("7,a,1700000000,4\n", {}, "no row can be used.*--columns"),
        (CSV, {"columns": "user=buyer"}, "'buyer', but the columns are 'userId'"),
        (CSV, {"columns": "colour=rating"}, "FIELD=COLUMN"),
        (CSV, {"timezone": "Mars'; --"}, "--timezone"),
        (CSV, {"encoding": "runes"}, "--encoding"),
        (CSV, {"attrs": ["year"]}, "attrs must be one text, as --attrs"),
        (CSV, {"until": "soon"}, "--until"),
        (CSV, {"where": "price > 1"}, "--where names 'price'"),
        (CSV, {"where": "rating > 1 or"}, "--where"),
    ],
)
def test_failure_names_its_cause(load, content, options, message):
    with pytest.raises(FileError, match=message):
        load(content, **options)


def test_missing_file_is_not_expanded_as_a_pattern(load, tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    with pytest.raises(FileError, match=r"\*\.csv: No such file"):
        load(tmp_path / "*.csv")
