"""What shops and trackers export is read as it is."""

import re
from pathlib import Path

import duckdb
import orjson
import pytest

from freshrec import Recommender
from freshrec.events.batch import Merge
from freshrec.events.decoder import Decoder
from freshrec.events.mapping import EventMapping
from freshrec.files import FileError
from freshrec.settings.events import EventSettings
from tests.events.test_mapping import BASKET, ga4, track
from tests.files.test_parts import zipped

ORDERS = """\
Name,Email,Financial Status,Paid at,Total,Created at,Lineitem quantity,Lineitem name,\
Lineitem sku,Cancelled at,Id,Phone
#1,ann@example.test,paid,2025-05-12 08:00:00 -0400,9,2025-05-11 09:55:16 -0400,1,\
Kettle - Red,K1,,9E+12,
#1,,,,,,1,Teapot,0042,,,
#1,,,,,,1,Tip,,,,
#2,bob@example.test,refunded,,9,2025-05-12 10:00:00 -0400,1,Kettle - Red,K1,,901,
#2,Bob@Example.test,,,,2025-05-12 10:00:00 -0400,1,Teapot,0042,,,
#3,,paid,,9,2025-05-13 10:00:00 -0400,1,Kettle - Blue,K2,,902,+15550100
#4,,pending,,9,2025-05-14 10:00:00 -0400,1,Kettle - Blue,K2,2025-05-15 10:00:00 -0400,903,
"""
PRODUCTS = """\
Handle,Title,Vendor,Tags,Published,Option1 Value,Variant SKU,Variant Price,Image Src,Status
kettle,Kettle,Acme,"tea, size|large",true,Red,K1,20,a.jpg,active
kettle,,,,,Blue,K2,,b.jpg,
kettle,,,,,,,,c.jpg,
teapot,Teapot,Ming,tea,true,Default Title,'0042,9,,draft
cup,Cup,Ming,,FALSE,Default Title,C1,2,,active
"""


def events(loaded):
    rows = zip(loaded.batch.users, loaded.batch.items, loaded.types, strict=True)
    return [row for row in rows if row[0]]


def catalogue(loaded):
    return {loaded.batch.items[row]: op for row, op in loaded.batch.ops.items()}


def lines(*messages):
    return b"\n".join(map(orjson.dumps, messages))


def test_shopify_orders(load):
    loaded = load(ORDERS)
    assert events(loaded) == [
        ("ann@example.test", "K1", "purchase"),
        ("ann@example.test", "0042", "purchase"),
        ("bob@example.test", "K1", "refund"),
        ("bob@example.test", "0042", "refund"),
        ("+15550100", "K2", "purchase"),
        ("order:#4", "K2", "refund"),
    ]
    assert loaded.batch.times[:2].tolist() == [1_746_971_716] * 2
    assert (loaded.summary.passed_over, loaded.bad) == (1, [])


def test_flags_apply_to_every_line_of_an_order(load):
    loaded = load(ORDERS, where="`Financial Status` = paid", columns="item=Lineitem name")
    assert loaded.batch.items == ["Kettle - Red", "Teapot", "Tip", "Kettle - Blue"]


@pytest.mark.parametrize("newer", [False, True])
def test_shopify_products(load, newer):
    names = {"Handle": "URL handle", "Variant ": "", "Published": "Published on online store"}
    content = PRODUCTS
    for old, new in names.items() if newer else ():
        content = content.replace(old, new)
    loaded = load(items=content, attrs="Vendor,price=8")
    found = {item: (*op[:3], op.group, op.attrs) for item, op in catalogue(loaded).items()}
    kettle = "Kettle", ("tea", "size|large"), False, "kettle"
    assert found == {
        "K1": (*kettle, {"Vendor": "Acme", "price": 20}),
        "K2": (*kettle, {"Vendor": "Acme", "price": None}),
        "0042": ("Teapot", ("tea",), True, "teapot", {"Vendor": "Ming", "price": 9}),
        "C1": ("Cup", (), True, "cup", {"Vendor": "Ming", "price": 2}),
    }
    assert (loaded.summary.passed_over, loaded.bad) == (1, [])


def test_a_shop_without_skus_goes_by_names(load):
    orders, products = ORDERS, PRODUCTS
    for sku in "K1", "K2", "'0042", "0042", "C1":
        orders, products = orders.replace(sku, ""), products.replace(sku, "")
    loaded = load(orders, items=products)
    assert list(catalogue(loaded)) == ["Kettle - Red", "Kettle - Blue", "Teapot", "Cup"]
    assert {item for _, item, _ in events(loaded)} - set(catalogue(loaded)) == {"Tip"}


SEGMENT = [
    {"type": "page", "anonymousId": "a1", "messageId": "m0"},
    track("Product Viewed", None, product_id="p9"),
    track("Order Completed", products=BASKET[::-1]),
    track("Cart Viewed", products=BASKET),
    track("Product Reviewed", product_id="p8", rating="4"),
]
GA4 = [ga4("page_view"), ga4("view_item", "p9"), ga4("purchase", "p2", "p1", user="u1")]


@pytest.mark.parametrize(("name", "messages", "over"), [("segment", SEGMENT, 2), ("ga4", GA4, 1)])
@pytest.mark.parametrize("form", ["lines", "array", "indented", "parquet"])
def test_a_trackers_file_gives_what_its_topic_would(
    load, now, tmp_path, name, messages, over, form
):
    content = lines(*messages)
    if form == "array":
        content = orjson.dumps(messages)
    elif form == "indented":
        content = b"\n".join(orjson.dumps(each, option=orjson.OPT_INDENT_2) for each in messages)
    elif form == "parquet":
        (tmp_path / "in.json").write_bytes(content)
        content = tmp_path / "out"
        duckdb.execute(f"COPY (FROM '{tmp_path}/in.json') TO '{content}' (FORMAT parquet)")
    loaded, documents = load(content), EventMapping(name).events(messages)
    live = Decoder(EventSettings()).documents(documents, [now] * len(documents))
    assert len(live) >= 3
    assert (loaded.batch.users, loaded.batch.items) == (live.users, live.items)
    for column in "times", "types", "ratings":
        assert getattr(loaded.batch, column).tobytes() == getattr(live, column).tobytes()
    assert (loaded.summary.passed_over, loaded.bad) == (over, [])
    assert f"mapped as {name}" in str(loaded.summary)


def test_the_summary_names_what_a_weight_would_let_in(load):
    assert "gives them a weight: Cart Viewed (1)" in str(load(lines(*SEGMENT)).summary)
    settings = EventSettings(event_weights={"Cart Viewed": 1})
    assert load(lines(*SEGMENT), settings=settings).summary.events == 8
    with pytest.raises(FileError, match=r"no event for any of 2 messages; .* Cart Viewed"):
        load(lines(SEGMENT[0], SEGMENT[3]))


def test_a_trackers_names_in_a_flat_table(load):
    content = "anonymous_id,user_id,event,product_id\na1,,product_viewed,p\na1,u,Order Completed,p"
    assert events(load(content)) == [("a1", "p", "view"), ("u", "p", "purchase")]


def test_an_expression_maps_a_file(load):
    order = {"who": {"id": 7}, "n": 1, "lines": [{"sku": "b"}, {"sku": "a"}]}
    content = lines(order, {"n": 1, "lines": []}, order | {"n": "x"}, order | {"who": {}}) + b"\n{"
    with pytest.raises(FileError, match="--mapping"):
        load(content)
    loaded = load(content, mapping="{user: who.id, item: lines[].sku, rating: abs(n)}")
    assert [row[:3] for row in loaded.rows] == [("7", "b", 1), ("7", "a", 1)]
    assert loaded.faults == [(3, "bad_mapping"), *[(4, "missing_field")] * 2, (5, "bad_json")]
    assert (loaded.bad[0].detail, loaded.summary.passed_over) == ("abs() needs number", 1)


@pytest.mark.parametrize(
    ("content", "mapping", "message"),
    [
        ('{"a": 1}', "{user: ", "--mapping is not JMESPath"),
        ('{"a": "x"}', "abs(a)", "line 1: no row can be used: abs"),
        ("user,item\nu,i\n", "segment", "--mapping is for JSON"),
    ],
)
def test_a_mapping_that_cannot_work(load, content, mapping, message):
    with pytest.raises(FileError, match=message):
        load(content, mapping=mapping)


@pytest.mark.parametrize("option", [None, orjson.OPT_INDENT_2])
def test_an_apis_answer_as_a_catalogue(load, option):
    product = {"id": 5, "title": "Kettle", "variants": [{"sku": "K1"}, {"sku": "K2"}]}
    content = orjson.dumps({"count": 1, "products": [product]}, option=option)
    assert catalogue(load(items=content))["5"].title == "Kettle"
    mapping = "products[].{item: variants[].sku, title: title, group: id}"
    found = catalogue(load(items=content, item_mapping=mapping))
    assert {item: op.group for item, op in found.items()} == {"K1": "5", "K2": "5"}


@pytest.mark.parametrize(
    "header",
    [
        "Member_number,Date,itemDescription",
        "household_id,click_timestamp,click_article_id",
        "household_key,day,PRODUCT_NO",
        "Customer Email,Order Date,Variant SKU",
        "shop_user_id,created_at,EAN",
    ],
)
def test_odd_names_are_read_and_shown(load, header):
    loaded = load(
        f"{header},order_item_id,seller_user_id,Customer Name\n1,21-07-2025,pears,2,3,Ann\n"
    )
    assert loaded.rows == [("1", "pears", None, 1_753_056_000)]
    assert "user '1', item 'pears'" in str(loaded.summary)


def test_names_that_say_nothing_get_a_flag_to_paste(load):
    content = "Datum,Artikel Nr,Kunden Nr\n2025-07-21,pears,1\n"
    with pytest.raises(FileError, match="--columns 'user=Kunden Nr,item=Artikel Nr'"):
        load(content)
    with pytest.raises(FileError, match="choose with --columns item=click_article_id"):
        load("user,click_article_id,shown_article_id\n1,2,3\n")


BOOKS = "id,book_id,isbn,shelf_id,title\n" + "".join(
    f"{n + 1},{n + 50},0{n}X,{n % 2 + 900},Book {n}\n" for n in range(20)
)


@pytest.mark.parametrize(
    ("header", "used", "first"),
    [
        ("isbn", "03X 04X", "00X"),
        ("item", "53 54", "50"),
        ("book_id", "3 4 5 6", "1"),
        ("item", "Book_3 Book_4", "Book 0"),
    ],
)
def test_a_catalogues_ids_are_those_that_the_events_use(load, header, used, first):
    content = f"user,{header}\n" + "".join(f"u,{n.replace('_', ' ')}\n" for n in used.split())
    loaded = load(content, items=BOOKS)
    assert (loaded.batch.items[0], loaded.batch.ops[0].title) == (first, "Book 0")


def test_a_counter_is_not_taken_for_the_ids_of_new_items(load):
    content = "user,item\n" + "".join(f"u,{n}\n" for n in range(10))
    loaded = load(content, items="id,product_id,title\n1,501,A\n2,502,B\n")
    assert loaded.batch.items[:2] == ["501", "502"]


def test_two_id_columns_are_asked_about_where_the_events_do_not_tell(load):
    for contents in [], ["user,item\nu,900\nu,901\n"]:
        with pytest.raises(FileError, match="choose with --item-columns item=book_id"):
            load(*contents, items=BOOKS)
    loaded = load("user,item\nu,03X\n", items=BOOKS, item_columns="item=book_id")
    assert "no item of the events is in the catalogue" in str(loaded.summary)


def test_exports_reach_the_python_api(tmp_path):
    path = tmp_path / "shop.zip"
    path.write_bytes(zipped({"o.csv": ORDERS, "p.csv": PRODUCTS, "web.json": lines(*SEGMENT)}))
    recommender = Recommender()
    summary = recommender.learn_files(path, items=path, attrs="Vendor")
    assert (summary.events, summary.catalogue, summary.passed_over) == (11, 4, 4)
    assert {entry["item"] for entry in recommender.export("ann@example.test")} == {"K1", "0042"}
    assert recommender.items(["K2"])[0]["title"] == "Kettle"
    assert "0042" not in dict(recommender.trending(100))


def test_the_manuals_mapping_merges_guests(load):
    manual = (Path(__file__).parents[2] / "docs" / "files.md").read_text("utf-8")
    (mapping,) = re.findall(r'--mapping "(.*)"', manual)
    identify = track(None) | {"type": "identify"}
    loaded = load(lines(*SEGMENT, identify), mapping=mapping)
    assert (loaded.batch.users, loaded.batch.ops) == (["a1"], {0: Merge("u1")})
