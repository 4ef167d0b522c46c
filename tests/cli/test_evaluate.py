from pathlib import Path

import pytest

from freshrec.ranking.query import METHODS


def test_json_folds_and_report(cli, ratings_file):
    path = ratings_file(3000)
    path.write_text(path.read_text() + "u1,i1,lots,1700000000\n")
    printed = cli("evaluate", path, "--json", "--folds", 3, "--report", "r.html", "--rank", 4).json
    assert (printed["events"], printed["rejected"]) == (3000, 1)
    assert printed["hit_rate"].keys() == printed["ndcg"].keys() == {*METHODS, "stored"}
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
    result = cli("evaluate", "a.csv", "--json", "--folds", 5, "--report", "r.html")
    assert (result.json["events"], result.json["folds"]) == (1, None)
    assert set(result.json["hit_rate"].values()) == {None}
    assert "No folds" in result.err
    assert "No list was scored" in cli("evaluate", "a.csv").out
