"""Columns of pandas, polars and Arrow are learned as the same lists would be."""

import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from freshrec import Recommender

NOW = 1_760_000_000.0
TOKYO = "Asia/Tokyo"
INSTANT = datetime(2025, 3, 1, 19, 0, 0, 250_000, ZoneInfo(TOKYO))
MAKERS = {
    "pandas": lambda array: array.to_pandas(),
    "pandas on Arrow": lambda array: pd.Series(
        pd.arrays.ArrowExtensionArray(array), index=[9, 0, 4]
    ),
    "pandas nullable": lambda array: array.to_pandas().convert_dtypes(),
    "pandas index": lambda array: pd.Index(array.to_pandas()),
    "polars": pl.from_arrow,
    "Arrow": lambda array: array,
    "Arrow in chunks": lambda array: pa.chunked_array([array[:1], array[1:]]),
}


@pytest.fixture(params=MAKERS.values(), ids=MAKERS)
def column(request):
    return request.param


@pytest.fixture(scope="module")
def learned():
    """The batch that a call of `learn` gives the engine."""
    recommender, batches = Recommender(), []
    recommender._engine.learn, recommender._clock = batches.append, lambda: NOW

    def learned(users="u", items=("a", "b", "c"), **others):
        recommender.learn(users, items, **others)
        return batches.pop()

    return learned


@pytest.mark.parametrize(
    "ids",
    [
        pa.array(["7", "42", "7"]),
        pa.array(["7", "42", "7"]).dictionary_encode(),
        pa.array([7, 42, 7]).dictionary_encode(),
        pa.array([7, 42, 7], pa.uint8()),
        pa.array([7.0, 42.0, 7.0]),
        pa.array([7.0, 42.0, 7.0], pa.float32()),
        pa.array(map(Decimal, [7, 42, 7])),
    ],
    ids=lambda ids: str(ids.type),
)
def test_ids_of_every_type(learned, column, ids):
    batch = learned(column(ids), column(ids))
    assert batch.users == batch.items == ["7", "42", "7"]


def test_a_large_id_is_kept_or_refused_but_never_rounded(learned, column):
    large = [2**60 + 1, 2**60 + 2, 3]
    assert learned(column(pa.array(large))).users == list(map(str, large))
    for kind, size in ("float32", 2.0**24 + 2), ("float64", 2.0**53 + 2):
        with pytest.raises(ValueError, match=f"row 1: user is a {kind} too large"):
            learned(pl.Series(np.array([1, size, 3], kind)))


@pytest.mark.parametrize("values", [["a", None, "c"], [1, None, 3], [1.0, None, 3.0]], ids=str)
def test_a_missing_id_names_its_row(learned, column, values):
    for ids in pa.array(values), pa.array(values).dictionary_encode():
        with pytest.raises(ValueError, match="row 1: user is missing"):
            learned(column(ids))


@pytest.mark.parametrize(
    "ratings",
    [
        pa.array([4, None, 2]),
        pa.array([4, None, 2]).dictionary_encode(),
        pa.array([4.0, None, 2.0], pa.float32()),
        pa.array([Decimal("4.0"), None, Decimal("2.0")]),
        pa.array(["4", None, "2"]),
    ],
    ids=lambda ratings: str(ratings.type),
)
def test_a_null_rating_is_none(learned, column, ratings):
    np.testing.assert_array_equal(learned(ratings=column(ratings)).ratings, [4, np.nan, 2])


@pytest.mark.parametrize(
    ("value", "kind", "seconds"),
    [
        (INSTANT, pa.timestamp("ns", TOKYO), INSTANT.timestamp()),
        (INSTANT, pa.timestamp("ms", "UTC"), INSTANT.timestamp()),
        (INSTANT.astimezone(UTC).replace(tzinfo=None), pa.timestamp("us"), INSTANT.timestamp()),
        (date(2025, 3, 1), pa.date32(), 1_740_787_200),
        (1_740_823_200_250, pa.int64(), INSTANT.timestamp()),
        (INSTANT.isoformat(), pa.string(), INSTANT.timestamp()),
    ],
    ids=str,
)
def test_times_of_every_type(learned, column, value, kind, seconds):
    times = learned(timestamps=column(pa.array([value, None, value], kind))).times
    assert times.tolist() == pytest.approx([seconds, NOW, seconds], abs=1e-6, rel=0)


def test_types_and_event_ids_may_be_null(learned, column):
    types, ids = ["purchase", None, "dislike"], [5, None, 6]
    batch = learned(types=column(pa.array(types).dictionary_encode()), ids=column(pa.array(ids)))
    assert batch.weights.tolist() == [5, 1, -3]
    assert batch.keys.tolist() == learned(ids=ids).keys.tolist()


def test_single_values_of_other_libraries(learned):
    batch = learned(pa.scalar(7), [UUID(int=1)], timestamps=pd.Timestamp(INSTANT))
    assert (batch.users, batch.items) == (["7"], [str(UUID(int=1))])
    assert batch.times.tolist() == [INSTANT.timestamp()]


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_not_taken_for_a_column(learned, table):
    with pytest.raises(ValueError, match="one dimension"):
        learned(table({"user": ["a", "b", "c"]}))


def test_lists_are_asked_for_with_columns_too(column):
    recommender, ids = Recommender(), column(pa.array([1, 2, 3]))
    recommender.learn(ids, ids)
    assert recommender.recommend_many(ids) == recommender.recommend_many([1, 2, 3])
    assert dict(recommender.rank("1", ids)).keys() == {"1", "2", "3"}
    assert recommender.recommend(exclude=ids) == []


def test_none_of_them_is_imported():
    code = "import sys, freshrec.arguments; print({'pandas', 'polars', 'pyarrow'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
