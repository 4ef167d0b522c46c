"""A file is read as its writer meant it, or the read stops and names the flags that settle it."""

import csv
import io
import random
import re
import shlex

import pytest

from freshrec.files import FileError
from freshrec.settings.events import EventSettings

START = 1_740_823_200  # 2025-03-01 10:00 UTC
DAY = 86_400


@pytest.fixture
def answers(load):
    """A read must stop. Gives the result with each flag of its message pasted in."""

    def answers(content, **options):
        with pytest.raises(FileError) as stopped:
            load(content, **options)
        flags = re.findall(r"(?:give|choose with) --(\w+) ('.*?'|[^\s;]+)", str(stopped.value))
        return [load(content, **options | {name: shlex.split(text)[0]}) for name, text in flags]

    return answers


@pytest.mark.parametrize(("delimiter", "between"), [("\t", 2), (",", 0), (",", 2), (";", 0)])
@pytest.mark.parametrize(("opens", "closes"), [(3, 3), (2, 2), (2, 3), (3, 2), (1, 1)])
def test_no_line_vanishes_between_two_stray_quotes(load, delimiter, between, opens, closes):
    rows = [[f"u{n}", f"i{n}", "Band", "Song", str(START + n)] for n in range(between + 3)]
    rows[0][opens], rows[between + 1][closes] = '"Open quote', 'Remix 12"'
    lines = [["user", "item", "artist", "title", "ts"], *rows]
    loaded = load("".join(delimiter.join(row) + "\n" for row in lines))
    assert loaded.faults == ([] if delimiter == "\t" else [(2, "bad_field")])
    assert loaded.batch.users == [row[0] for row in rows[len(loaded.faults) :]]


def test_two_stray_quotes_in_one_line_of_tabs_are_text(load):
    loaded = load(f'user\tartist\titem\ttitle\tts\nu\t"The\ti\t12"\t{START}\n')
    assert loaded.rows == [("u", "i", None, START)]


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("place", range(4))
def test_reviews_of_several_lines_stay_one_cell(load, delimiter, place):
    draw, content = random.Random(place), io.StringIO()
    words = ["good", "so, so", "5 stars", '"wow"', "red,green", "well, no, yes", "\n", "\n", "\n\n"]
    rows = [["user", "item", "ts"], *([f"u{n}", f"i{n}", START + n] for n in range(300))]
    for number, row in enumerate(rows):
        row.insert(place, " ".join(draw.choices(words, k=6)) if number else "review")
    csv.writer(content, delimiter=delimiter).writerows(rows)
    loaded = load(content.getvalue())
    assert (loaded.batch.users, loaded.bad) == ([f"u{n}" for n in range(300)], [])


def visits(person, session="sessionId"):
    rows = "".join(f"{START + n},a{n},p{n // 4},s{n // 2}\n" for n in range(8))
    return f"timestamp,contentId,{person},{session}\n{rows}"


@pytest.mark.parametrize("name", ["personId", "household_id", "Member_number", "anonymous_id"])
def test_the_person_is_the_user_and_not_the_session(load, name):
    assert set(load(visits(name)).batch.users) == {"p0", "p1"}


@pytest.mark.parametrize(
    "content", [visits("owner_ref"), visits("E-mail"), visits("person_id", "visitor_id")]
)
def test_a_column_that_may_be_the_person_is_asked_about(answers, content):
    assert [each.summary.users for each in answers(content)] == [2, 4]


@pytest.mark.parametrize("name", ["country", "category_id", "store_id"])
def test_sessions_are_the_users_where_nothing_else_is(load, name):
    assert load(visits(name)).summary.users == 4


def test_a_trackers_export(load):
    loaded = load(
        "event_id,domain_userid,user_id,derived_tstamp,derived_tstamp_date,"
        "ecommerce_action_type,product_id\n"
        "e1,d1,NULL,2025-03-01 10:00:00.100,2025-03-01,product_view,p1\n"
        "e2,d2,NULL,2025-03-01 11:00:00.200,2025-03-01,transaction,p2\n"
        "e3,d2,NULL,2025-03-02 10:00:00.300,2025-03-02,refund,p2\n"
    )
    assert loaded.batch.users == ["d1", "d2", "d2"]
    assert loaded.batch.times.tolist() == [START + 0.1, START + 3600.2, START + DAY + 0.3]
    assert loaded.types == ["productview", "transaction", "refund"]
    assert "ts '2025-03-01 10:00:00.100', type 'product_view'" in str(loaded.summary)


@pytest.mark.parametrize("name", ["session_id", "visitor_id", "anonymousId"])
def test_guests_are_told_apart_by_another_column(load, name):
    users = ["NA", "", "NULL", "\\N", "nan", "undefined", "guest", "u7"]
    rows = "".join(f"{number};{user};a\n" for number, user in enumerate(users))
    loaded = load(f"{name};user_id;item_id\n{rows}")
    assert (loaded.batch.users, loaded.bad) == ([*"0123456", "u7"], [])


def test_a_guest_never_takes_the_number_of_an_account(load):
    assert load("session,user,item\n7,NA,a\n8,7.0,b\n").batch.users == ["guest:7", "7"]


def test_guests_without_an_id_are_rejected_until_a_flag_names_one(load):
    content = "user,item,jar\nNone,a,x\nu,a,y\nNone,a,NULL\n"
    assert "--columns guest=COLUMN" in load(content).bad[0].detail
    loaded = load(content, columns="guest=jar")
    assert (loaded.batch.users, loaded.faults) == (["x", "u"], [(4, "bad_id")])
    assert load('{"userId": null, "anonymousId": "x", "item": "a"}').batch.users == ["x"]


@pytest.mark.parametrize(
    "columns",
    [
        {"date": "2025-03-01", "created_at": "2025-03-01T10:00:00Z"},
        {"event_date": "20250301", "event_timestamp": f"{START}000000"},
        {"date": "01/03/2025", "occurred": "2025-03-01 10:00:00"},
        {"order_date": "2025-03-01", "order_time": "10:00:00"},
        {"order_date": "2025-03-01", "time": "10:00 AM"},
        {"day_date": "2025-03-01 00:00:00", "server_tstamp": "2025-03-01 10:00:00"},
        {"collector_tstamp": "2025-03-01 10:00:09", "derived_tstamp": "2025-03-01 10:00:00"},
        {"time": "35", "viewed_at": "2025-03-01 10:00"},
        {"signup_date": "2019-01-01", "Zeitpunkt": "01.03.2025 10:00", "version": "1.2.10"},
        {"timestamp": START, "shipped_at": "2025-03-01 17:00", "release_date": "1999-01-01"},
    ],
    ids=" ".join,
)
def test_the_finest_time_of_the_event_is_taken(load, columns):
    content = f"user,item,{','.join(columns)}\nu,a,{','.join(map(str, columns.values()))}\n"
    assert load(content).batch.times.tolist() == [START]


def test_a_date_is_not_refined_by_another_moment(load):
    content = "user,item,date,loaded_at,paid_at\nu,a,2025-03-01,2025-03-01 23:00,2025-03-09 08:00\n"
    assert load(content).batch.times.tolist() == [START - 36_000]


def test_a_doubtful_time_is_asked_about(answers, now):
    taken, left = answers("user,item,release_date\nu,a,2025-03-01\n")
    assert (taken.batch.times[0], left.batch.times[0]) == (START - 36_000, now)
    content = "who,item,Sent at,Opened at\nu,a,2025-03-01 10:00,2025-03-01 11:00\n"
    assert answers(content, columns="user=who")[0].rows == [("u", "a", None, START)]


@pytest.mark.parametrize("name", ["behaviour", "user_activity", "what", "status", "line_kind"])
def test_types_are_found_under_any_name(load, name):
    assert load(f"user,item,{name}\nu,a,purchase\nu,a,Refund\n").types == ["purchase", "refund"]


@pytest.mark.parametrize(
    ("name", "values"),
    [("kind", "sale return"), ("what", "viewed disliked"), ("activity_type", "1 4")],
)
def test_a_column_of_unknown_types_is_not_passed_over(load, name, values):
    content = f"user,item,{name}\n" + "".join(f"u,a,{value}\n" for value in values.split())
    with pytest.raises(FileError, match=r"--event-weights \w+=1.*--columns type="):
        load(content)
    assert load(content, columns="type=").types == ["", ""]


def test_words_that_describe_the_item_are_no_types(load):
    loaded = load(
        "user,item,product_type,format,status\nu,a,book,report,open\nu,b,watch,pdf,open\n"
    )
    assert loaded.types == ["", ""]


def test_of_two_type_columns_the_one_with_refunds_is_not_dropped(load, answers):
    content = "user,item,event,shop_action\nu,a,{0},purchase\nu,a,{0},refund\n"
    assert load(content.format("unstruct")).types == ["purchase", "refund"]
    assert answers(content.format("page_view"))[0].types == ["pageview"] * 2


@pytest.mark.parametrize(
    ("name", "sold", "returned"),
    [
        ("Quantity", "2", "-2"),
        ("Lineitem quantity", "1.0", "−1"),
        ("qty", "1", "1-"),
        ("Net amount", "$9.50", "($9.50)"),
        ("total", "-0.00", "-$9.50"),
        ("Financial Status", "paid", "Refunded"),
        ("order_status", "", "cancelled"),
        ("is_return", "false", "TRUE"),
    ],
)
def test_a_return_is_a_refund(load, name, sold, returned):
    content = f"CustomerID;StockCode;{name}\nc1;K1;{sold}\nc1;K1;{returned}\n"
    loaded = load(content)
    assert loaded.types == ["", "refund"]
    assert f"1 rows were read as refunds, by {name}" in str(loaded.summary)
    assert load(content, columns="refund=").types == ["", ""]


def test_a_sign_turns_round_only_purchases_and_carts(load):
    rows = "".join(f"u,a,{kind},-1,-5\n" for kind in ("purchase", "AddToCart", "view", "return"))
    loaded = load(f"user,item,type,quantity,discount_amount\n{rows}u,a,buy,1,-5\n")
    assert loaded.types == ["refund", "removefromcart", "view", "return", "buy"]


def test_a_ledger_in_which_every_sale_is_negative_is_asked_about(answers):
    results = answers("user,item,amount\n" + "u,a,-5\n" * 9)
    assert [set(each.types) for each in results] == [{"refund"}, {""}]


def pairs(first, second, seconds):
    return "".join(f"{first(n)},{second(n)},4,{START + seconds(n)}\n" for n in range(120))


@pytest.mark.parametrize(
    ("content", "items"),
    [
        (pairs(lambda n: "B0000000A1", "AAAAREVIEWER{}".format, int), None),
        (pairs(lambda n: n % 9, lambda n: f"ann{n % 7}@example.test", int), None),
        (pairs(lambda n: n % 5, lambda n: 1000 + n, lambda n: n * DAY), None),
        (pairs(lambda n: "abc"[n % 3], lambda n: "xyz"[n % 3], int), "item,title\na,A\nb,B\n"),
        (
            pairs(lambda n: n % 17, lambda n: n % 10, lambda n: n * DAY),
            "item,title\n" + "".join(f"{n},A\n" for n in range(17)),
        ),
        (pairs(lambda n: n % 31, lambda n: n // 24, lambda n: n // 24 * DAY + n), None),
    ],
    ids=["asin", "address", "spread", "catalogue", "catalogue of numbers", "sittings"],
)
def test_an_item_in_the_first_column_is_asked_about(answers, content, items):
    first, second = content.split(",")[:2]
    swapped, kept = answers(content, items=items)
    assert (second, first, 4, START) in swapped.rows
    assert (first, second, 4, START) in kept.rows


@pytest.mark.parametrize(
    "content",
    [
        pairs(lambda n: n // 24, lambda n: 1000 + n, lambda n: n // 24 * DAY + n),
        pairs(lambda n: f"u{n % 5}", "i{}".format, lambda n: n * DAY),
        pairs(lambda n: n % 5, lambda n: n % 31, lambda n: n * DAY),
    ],
    ids=["visits", "names", "dense"],
)
def test_a_file_without_a_header_shows_rows_under_the_guess(load, content):
    user, item = content.split(",")[:2]
    assert f"user '{user}', item '{item}', rating '4', ts '{START}'" in str(load(content).summary)


def ratings(values):
    return "User-ID,ISBN,Book-Rating\n" + "".join(f"u,b{n},{v}\n" for n, v in enumerate(values))


@pytest.mark.parametrize(
    "values", [[0, 0, 0, 8, 9], [0] * 12 + [1, 2, 3, 4, 4, 5, 5], [-1, 7, 8, 9, 10]], ids=str
)
def test_a_rating_that_may_mean_none_is_asked_about(answers, values):
    unrated, rated = answers(ratings(values))
    assert [row[2] for row in unrated.rows] == [value if value > 0 else None for value in values]
    assert [row[2] for row in rated.rows] == values
    assert (unrated.batch.keys == rated.batch.keys).all()


@pytest.mark.parametrize(
    "values", [[0, 0, 0, 0, 1], [0, 5, 7, 8, 9], [0, 0, 0, 1, 1, 2, 9], [0, 0, 0, -5, 5]], ids=str
)
def test_a_zero_that_belongs_to_the_scale_is_a_rating(load, values):
    assert load(ratings(values)).batch.ratings.tolist() == values


def test_a_declared_scale_or_our_own_format_settles_whether_zero_is_a_rating(load):
    as_events = "".join(f'{{"user": 1, "item": 1, "rating": {value}}}\n' for value in (0, 0, 8))
    assert load(as_events).summary.ratings == 3
    content = ratings([0, 0, 8])
    assert load(content, settings=EventSettings(rating_scale=(0, 10))).summary.ratings == 3
    summary = load(content, settings=EventSettings(rating_scale=(1, 10)), unrated=0).summary
    assert (summary.events, summary.ratings) == (3, 1)


def test_outlying_dates_are_named(load):
    history = "user,item,ts\n" + "".join(f"u,a,{START + n * 20_000}\n" for n in range(200))
    assert load(history).summary.notes == []
    before, after = load(history + "v,b,2000-01-01\nw,b,2025-05-20\nw,c,2025-05-21\n").summary.notes
    assert re.search("1 row is dated 2000-01-01, 9,191 days before .*log0 line 202", before)
    assert re.search("2 rows are dated 2025-05-20 to 2025-05-21.*--until 2025-05-20", after)
    monthly = "user,item,ts\n" + "".join(f"u,a,2024-{n // 9 + 1:02}-01\n" for n in range(100))
    assert load(monthly).summary.notes == []
