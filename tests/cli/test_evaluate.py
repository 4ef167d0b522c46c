import json
from pathlib import Path

import pytest

from freshrec.ranking.query import JUDGED


def test_json_folds_and_report(cli, ratings_file):
    path = ratings_file(3000)
    path.write_text(path.read_text() + "u1,i1,lots,1700000000\n")
    printed = cli("evaluate", path, "--json", "--folds", 3, "--report", "r.html", "--rank", 4).json
    assert (printed["events"], printed["rejected"]) == (3000, 1)
    assert printed["hit_rate"].keys() == printed["ndcg"].keys() == {*JUDGED, "stored"}
    assert printed["hit_rate"]["blend"] > printed["hit_rate"]["popular"] > 0
    assert 0 < printed["mae"] < printed["rmse"] < 1
    assert len(printed["folds"]["by_fold"]["rmse"]) == 3
    assert 0 < printed["folds"]["mae"] < printed["folds"]["rmse"] < 1
    page = Path("r.html").read_text("utf-8")
    assert f"{printed['hit_rate']['blend']:.4f}" in page
    assert "rank = 4" in page
    table = cli("evaluate", path, "--rank", 4).out
    assert f"blend     {printed['hit_rate']['blend']:.4f} (" in table
    assert f"RMSE {printed['rmse']:.4f} (" in table


def test_strict_ties_take_away_what_a_basket_gives_away(cli):
    baskets = (f"u{n},{half}{n % 40},{n * 60}\n" for n in range(600) for half in "ab")
    Path("a.csv").write_text("user,item,time\n" + "".join(baskets))
    loose, strict = (cli("evaluate", "a.csv", "--json", *flag).json for flag in ([], ["--strict"]))
    assert loose["hit_rate"]["item_cf"] > strict["hit_rate"]["item_cf"] + 0.3
    assert loose["rmse"] is None


@pytest.mark.parametrize("row", ["u1,i1,4", "u1,i1,"])
def test_a_log_of_one_event_gives_nulls(cli, row):
    Path("a.csv").write_text(f"user,item,rating\n{row}\n")
    result = cli("evaluate", "a.csv", "--json", "--folds", 5, "--later", "--report", "r.html")
    assert (result.json["events"], result.json["folds"]) == (1, None)
    assert set(result.json["hit_rate"].values()) == {None}
    assert "No folds" in result.err
    assert "No list was scored" in cli("evaluate", "a.csv").out


def write_shop(users=120):
    """On each of ten days, each user views a new item and buys their staple, and maybe a gift."""
    rows = ["user,item,type,time"]
    for day in range(10):
        for user in range(users):
            time = 1_700_000_000 + day * 86_400 + user
            rows.append(f"u{user},v{(user + day) % 50},view,{time}")
            rows.append(f"u{user},{'gift' if day == 9 else f's{user % 30}'},Purchase,{time}")
    Path("shop.csv").write_text("\n".join(rows))


def test_another_systems_lists_are_scored_on_the_chosen_types(cli):
    write_shop()
    lists = [{"user": f"u{n}", "items": ["gift" if n < 30 else "s1"]} for n in range(100)]
    Path("other.jsonl").write_text("\n".join(map(json.dumps, lists)))
    words = "evaluate", "shop.csv", "--types", "purchase", "--against", "other.jsonl"
    result = cli(*words, "--json", "--report", "r.html")
    later = result.json["later"]
    assert (result.json["scored"], result.json["types"]) == (8 * 120, ["purchase"])
    assert (later["cut"], later["users"]) == ("2023-11-21T22:15:19Z", 120)
    assert (later["recall"]["against"], later["recall"]["blend"]) == (0.25, 0)
    assert (later["blend_lead"]["against"], later["users_without_list"]) == (-0.25, 20)
    for text in Path("r.html").read_text("utf-8"), cli(*words).out:
        assert "The blend is behind the other system" in text
        assert "no list for 20 of the 120" in text


def test_common_repeats_are_pointed_out_until_they_are_allowed(cli):
    write_shop()
    result = cli("evaluate", "shop.csv", "--json")
    assert (result.json["repeat_share"], result.json["too_small"]) == (7 / 16, False)
    assert "--allow-seen" in result.err and "too small" not in result.err
    result = cli("evaluate", "shop.csv", "--json", "--later", "--types=purchase", "--allow-seen")
    assert "--allow-seen" not in result.err
    assert 0.4 < result.json["later"]["recall"]["blend"] <= 0.5  # the staple, but not the gift


def test_a_small_log_is_called_so_and_its_report_shows_titles_and_options(cli):
    write_shop(users=20)
    titles = (f"{kind}{n},<i>Title</i> {n}" for kind in "vs" for n in range(50))
    Path("titles.csv").write_text("\n".join(["item,title", *titles]))
    options = "--items", "titles.csv", "--where", "user != 'u0'", "--until", "2024-01-01"
    told = cli("evaluate", "shop.csv", "--later", "--report", "r.html", *options).out
    assert "too small to judge by" in told and "too small to judge the coming weeks" in told
    page = Path("r.html").read_text("utf-8")
    assert page.count("&lt;i&gt;Title&lt;/i&gt;") > 20 and "<i>" not in page
    for shown in "--items titles.csv", "--where user != ", "--until 2024-01-01", "too small":
        assert shown in page


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--types", "purchase,bought"], "'bought' is no event type"),
        (["--types", "refund"], "never liked"),
        (["--against", "absent.csv"], "absent.csv: No such file"),
        (["--against", "other.csv"], "none of its items is in the log"),
        (["--against", "other.csv", "--against-columns", "user=2,item=1"], "none of its users"),
    ],
)
def test_a_comparison_that_would_mean_nothing_is_refused(cli, words, said):
    write_shop(users=5)
    Path("other.csv").write_text("user,item\nu1,SKU-1\n")
    result = cli("evaluate", "shop.csv", *words, code=None)
    assert result.code != 0 and said in result.err


def test_a_mapped_file_is_evaluated(cli):
    orders = [{"who": n % 7, "lines": [{"sku": n % 5}, {"sku": 9}]} for n in range(30)]
    Path("orders.json").write_text(json.dumps([*orders, {"lines": []}]))
    done = cli("evaluate", "orders.json", "--mapping", "{user: who, item: lines[].sku}", "--json")
    assert done.json["events"] == 60
    assert "no event on a product: 1" in done.err
