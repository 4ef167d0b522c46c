"""Catalogue files become `item` events ahead of the log."""

import math
import os
from functools import partial

import duckdb
import orjson
import pytest

from freshrec.events import schema
from freshrec.files import FileError
from tests.files.conftest import NOW

update = partial(schema.ItemUpdate, file_time=NOW)

FILM = update("Reef, The (1999)", ("sea life", "drama"))


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n007,"Reef, The (1999)",sea life|drama\n',
        "007::Reef, The (1999)::sea life|drama\n",
        "ID;Product name;Category\n007;Reef, The (1999);sea life, drama\n",
        "sku\tname\ttags\n007\tReef, The (1999)\t['sea life', 'drama']\n",
        '{"asin": "007", "title": "Reef, The (1999)", "categories": [["sea life"], ["drama"]]}',
    ],
)
def test_catalogue_loads_without_flags(load, content):
    batch = load(items=content).batch
    assert (batch.items, batch.ops) == (["007"], {0: FILM})


def test_parquet_list_of_tags(load, tmp_path):
    duckdb.execute(
        f"COPY (SELECT 7 AS item, ['a|b', ' c'] AS tags) TO '{tmp_path}/p' (FORMAT parquet)"
    )
    assert load(items=tmp_path / "p").batch.ops == {0: update(tags=("a|b", " c"))}


@pytest.mark.parametrize(
    ("header", "cells", "tags"),
    [
        ("class:token_seq", ["Action Comedy"], ("Action", "Comedy")),
        ("genre:token_seq", ["Action Comedy", "Drama War", "Kids' a,b"], ("Action", "Comedy")),
        ("categories:token_seq", ["Hair Salons, Spas", "Bars, Wine"], ("Hair Salons", "Spas")),
        ("genres", ["Action Comedy", "Action", "Comedy"], ("Action", "Comedy")),
        ("genres", ["Action / Comedy", "Action", "Comedy"], ("Action", "Comedy")),
        ("genres", ["Science Fiction", "Fiction", "Home Decor"], ("Science Fiction",)),
        ("tags", ["tea, steel"] * 30 + ["a;b"], ("tea", "steel")),
        ("tags", ["Home, Garden|Toys", "Home, Garden"], ("Home, Garden", "Toys")),
    ],
)
def test_tags_are_split_as_the_file_writes_them(load, header, cells, tags):
    rows = "".join(f"K{number}\t{cell}\n" for number, cell in enumerate(cells))
    assert load(items=f"item_id:token\t{header}\n{rows}").batch.ops[0].tags == tags


def test_a_flag_names_any_other_separator(load):
    assert load(items="item,tags\n1,a'+b\n", tag_separator="'+").batch.ops[0].tags == ("a", "b")


def test_an_embedding_is_read_from_every_format(load, tmp_path):
    sources = ['item,embedding\n7,"[0.5, -1]"\n', '{"item": 7, "embedding": [0.5, -1]}']
    sources.append("item_id:token\titem_emb:float_seq\n7\t0.5 -1\n")
    for kind in "FLOAT[]", "DOUBLE[2]":
        sources.append(tmp_path / kind[0])
        rows = f"SELECT 7 AS item, [0.5, -1]::{kind} AS embedding"
        duckdb.execute(f"COPY ({rows}) TO '{sources[-1]}' (FORMAT parquet)")
    for source in sources:
        assert load(items=source).batch.ops == {0: update(embedding=(0.5, -1))}
    loaded = load(items='item,embedding\n1,\n2,"[1, NaN]"\n')
    assert (loaded.batch.ops, loaded.faults) == ({0: update(embedding=())}, [(3, "bad_field")])


def test_each_row_says_when_its_file_was_written(load, tmp_path):
    path = tmp_path / "old.csv"
    path.write_text("item,title\n1,A\n")
    os.utime(path, (1e9, 1e9))
    loaded = load(items=path)
    assert loaded.batch.ops[0].file_time == orjson.loads(loaded.messages[0][1])["file_time"] == 1e9


def test_catalogue_comes_first_and_does_not_move_event_time(load):
    loaded = load("user,item,ts\nu,a,5\n", items="item,title\nb,B\na,A\n", where="user = u")
    assert loaded.batch.items == ["b", "a", "a"]
    assert loaded.batch.times.tolist() == [0, 0, 5]
    assert (loaded.summary.catalogue, loaded.summary.events) == (2, 1)


def test_blank_cells_clear_and_bad_ones_are_reported(load):
    loaded = load(
        items="item,tags,hidden,expires_at,created_at\n"
        "a,x,Yes,2030-01-01,14.11.2023\nb,(no genres listed),,,\n"
        "c,x,maybe,,\nd,x,no,never,\n,x,no,,\nExported today\n"
    )
    assert loaded.batch.ops == {
        0: update(None, ("x",), True, 1_893_456_000, 1_699_920_000),
        1: update(None, (), False, math.inf, None),
    }
    assert loaded.faults == [
        (4, "bad_field"), (5, "bad_time"), (6, "missing_field"), (7, "bad_field"),
    ]  # fmt: skip


def test_a_key_that_a_json_line_leaves_out_is_not_changed(load):
    ops = load(items='{"item": 1, "hidden": true}\n{"item": 2, "title": 1984}').batch.ops
    assert ops == {0: update(hidden=True), 1: update(title="1984")}


def test_unknown_columns_name_the_flag(load):
    with pytest.raises(FileError, match="--item-columns item=code"):
        load(items="code,title\n1,A\n")
    assert load(items="code,title\n1,A\n", item_columns="item=code").batch.items == ["1"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,249.50", "$ 7", "n/a", "#DIV/0!"], [1249.5, 7, None, None]),
        (["24,50\u00a0€", "1.200 €", "3"], [24.5, 1200, 3]),
        (["15.00 USD", "\uff12\uff0e\uff15"], [15, 2.5]),
        (["$5", "€5"], ["$5", "€5"]),
        (["5", "6", "ask us"], [5, 6, "ask us"]),
    ],
    ids=str,
)
def test_prices_are_numbers(load, cells, values):
    content = "sku;price\n" + "".join(f"k{n};{cell}\n" for n, cell in enumerate(cells))
    loaded = load(items=content, attrs="price")
    assert [op.attrs["price"] for op in loaded.batch.ops.values()] == values
    assert ("in 1 rows text" in str(loaded.summary)) == ("ask us" in cells)


def test_a_row_of_totals_is_no_item_and_no_event(load):
    items = "sku,title,price\nTotal,A yoghurt,2\nk,Kettle,5\nTotal,,7\n"
    loaded = load("user,item,qty\nu,5,1\nTotal,5,1\n", items=items)
    assert loaded.batch.items == ["Total", "k", "5"]
    assert str(loaded.summary).count("skipped the row of totals") == 2
