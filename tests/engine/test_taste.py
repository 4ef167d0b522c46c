"""Taste factors against their objective, and the lists that they are for."""

import numpy as np
import pytest

from freshrec import Recommender
from freshrec.engine.signals import taste
from freshrec.engine.taste import fit, retrain, solve

START, DAY = 1_700_000_000, 86_400
END = START + 200 * DAY
GENRES = ["animation", "crime", "horror", "romance", "space", "western"]
FILMS = 60  # in each genre


def items(listed):
    return [item for item, _ in listed]


def of_genre(listed, genre):
    return sum(item.startswith(genre) for item in items(listed))


def cinema_events(seed=0, users=500):
    """Each user has two genres, and visits a few times. Low numbers are the best known."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        liked = rng.choice(GENRES, 2, replace=False)
        for start in rng.uniform(START, END, 5):
            genre = rng.choice(liked)
            for step in range(6):
                chosen = genre if rng.random() < 0.85 else rng.choice(GENRES)
                rows.append(
                    (start + 60 * step, f"u{user}", f"{chosen}{int(FILMS * rng.random() ** 2)}")
                )
    times, user_ids, item_ids = zip(*sorted(rows), strict=True)
    return user_ids, item_ids, None, times


def cinema(content=None, **settings):
    model, rng = Recommender(**settings), np.random.default_rng(1)
    centres = dict(zip(GENRES, rng.normal(size=(len(GENRES), 48)), strict=True))
    for genre in GENRES if content else ():
        for number in range(FILMS):
            model.set_item(f"{genre}{number}", **{content: described(content, genre, centres, rng)})
    model.learn(*cinema_events())
    return model, lambda genre: {content: described(content, genre, centres, rng)}


def described(content, genre, centres, rng):
    return {
        "tags": [genre, "film"],
        "title": f"The {genre.title()} Story",
        "embedding": (5 + centres[genre] + 0.7 * rng.normal(size=48)).tolist(),
    }[content]


@pytest.fixture
def model():
    return cinema()[0]


def fan(model, genre, time=END - 5 * DAY):
    model.learn("fan", [f"{genre}{n}" for n in range(0, 50, 2)], None, time + np.arange(25))


def random_row(seed, count):
    rng = np.random.default_rng(seed)
    others = rng.normal(0, 0.3, (200, solve.RANK)).astype(np.float32)
    pairs = np.zeros(count, solve.PAIR)
    pairs["row"], pairs["confidence"] = rng.permutation(200)[:count], rng.uniform(-3, 9, count)
    weights, wanted = np.ones(200), np.zeros(200)
    weights[pairs["row"]], wanted[pairs["row"]] = (
        1 + abs(pairs["confidence"]),
        pairs["confidence"] > 0,
    )
    exact = np.linalg.solve(
        (others.T * weights) @ others + 10 * np.eye(solve.RANK), (weights * wanted) @ others
    )
    return others, fit.Side(np.array([count]), pairs), exact


@pytest.mark.parametrize("update", [fit.improve, retrain._factor_by_factor])
@pytest.mark.parametrize("count", [1, 7, 150])
def test_both_solvers_reach_the_minimum_of_the_dense_objective(update, count):
    others, side, exact = random_row(count, count)
    row, work = np.zeros((1, solve.RANK), np.float32), np.zeros((33, solve.RANK), np.float32)
    for _ in range(12):
        update(fit._gram(others, 10), others, side, row, work)
    assert row[0] == pytest.approx(exact, abs=1e-4)


def test_a_refit_leaves_equal_diagonal_gram_matrices_and_the_same_products():
    rng = np.random.default_rng(0)
    users, known = (rng.normal(size=(n, solve.RANK)).astype(np.float32) for n in (90, 70))
    for_users, for_items, spectrum = fit._balancing(users, known)
    p, q = users @ for_users, known @ for_items
    assert p @ q.T == pytest.approx(users @ known.T, abs=1e-3)
    assert p.T @ p == pytest.approx(np.diag(spectrum), abs=1e-2)
    assert q.T @ q == pytest.approx(np.diag(spectrum), abs=1e-2)


def test_the_gram_matrix_follows_the_items_between_refits(model):
    state = model._engine.learned.model.signals.taste

    def surplus():
        vectors = state.factors.item_vectors.astype(np.float64)
        return state.factors.gram[: solve.RANK] - vectors.T @ vectors

    state.counters[taste.NEXT_FIT] = 10**9
    before, vectors = surplus(), state.factors.item_vectors.copy()
    users, *columns = cinema_events(seed=1, users=100)
    model.learn([f"new-{user}" for user in users], *columns)
    assert abs(state.factors.item_vectors[: len(vectors)] - vectors).max() > 0.05
    assert surplus() == pytest.approx(before, abs=0.02)
    assert before == pytest.approx(before[0, 0] * np.eye(solve.RANK), abs=0.02)


@pytest.mark.parametrize("genre", GENRES[:3])
def test_a_fan_keeps_their_genre_when_away_and_after_one_click_elsewhere(model, genre):
    fan(model, genre)
    assert model.recommend("fan") == model.recommend("fan", method="later")
    for method in "blend", "taste":
        assert of_genre(model.recommend("fan", method=method), genre) >= 7
    model.learn("fan", "western0", None, END + DAY)
    assert of_genre(model.recommend("fan", method="later"), genre) >= 7
    assert of_genre(model.recommend("fan"), genre) >= 3
    assert of_genre(model.recommend("fan"), "western") >= 3
    assert items(model.recommend("fan", 3)) == items(model.recommend("fan", 3, "next"))


def test_a_first_visit_is_not_mixed_with_later(model):
    fan(model, "crime", END + DAY)
    assert model.recommend("fan") == model.recommend("fan", method="next")


def test_a_visitor_gets_the_genre_of_their_visit(model):
    for method in "blend", "later", "taste":
        listed = model.recommend(None, 10, method, recent=[f"space{n}" for n in range(10, 15)])
        assert of_genre(listed, "space") >= 7, method
    assert model.page(None, 5, "taste").source == "trending"


def test_taste_follows_each_event_and_a_dislike_counts_against(model):
    model.learn("new", ["horror0", "horror1", "horror2"], None, END)
    before = dict(model.recommend("new", 400, "taste"))
    assert of_genre(list(before.items())[:10], "horror") >= 8
    model.learn("new", ["horror3", "horror4"], None, END, types="dislike")
    assert dict(model.recommend("new", 400, "taste"))["horror5"] < before["horror5"]


def test_a_later_list_gives_reasons_from_the_users_liked_items(model):
    fan(model, "crime")
    page = model.page("fan", 10, "later", explain=True)
    assert sum(reason.signals.get("taste", 0) > 0 for reason in page.reasons) >= 5
    assert {item[:5] for reason in page.reasons for item in reason.because} == {"crime"}


def test_again_lists_own_items_by_habit_and_never_a_disliked_one():
    rng, model, rows = np.random.default_rng(0), Recommender(), []
    for user in range(100):
        staples = rng.choice(80, 3, replace=False)
        for week in range(12):
            time = START + 7 * DAY * week + 600 * user
            rows += [(time, f"u{user}", f"i{n}") for n in (*staples, *rng.integers(80, size=2))]
    times, users, bought = zip(*sorted(rows), strict=True)
    model.learn(users, bought, None, times)
    own, staples = {entry["item"] for entry in model.export("u99")}, {f"i{n}" for n in staples}
    assert set(items(model.recommend("u99", 80, "again"))) == own
    assert set(items(model.recommend("u99", 3, "again"))) == staples
    assert set(items(model.recommend("u99", 3, "later", allow_seen=True))) == staples
    model.learn("u99", min(staples), None, times[-1] + 1, types="dislike")
    assert set(items(model.recommend("u99", 80, "again"))) == own - {min(staples)}
    assert model.recommend("stranger", 10, "again") == []


def test_similar_items_are_alike_have_support_and_leave_out_a_users_own(model):
    model.learn("once", ["crime3", "obscure"], None, END)
    for genre in GENRES:
        assert of_genre(model.similar_items(f"{genre}3"), genre) == 10
    assert "obscure" in items(model.similar_items("crime3", 50, "item_cf"))
    fan(model, "crime")
    own = {entry["item"] for entry in model.export("fan")}
    assert own & set(items(model.similar_items("crime3")))
    assert not own & set(items(model.similar_items("crime3", user="fan")))


@pytest.mark.parametrize("content", ["tags", "title", "embedding"])
def test_a_new_item_is_found_and_tried_by_any_kind_of_content(content):
    model, describe = cinema(content)
    model.send({"op": "item", "item": "fresh", "ts": END, **describe("space")})
    assert of_genre(model.similar_items("fresh"), "space") == 10
    assert "fresh" in items(model.similar_items("space5"))
    assert "fresh" not in items(model.similar_items("crime5"))
    users, strangers = ([f"{kind}{n}" for n in range(300)] for kind in ("u", "stranger"))
    for asked, least in (users, 15), (strangers, 50):
        shown = sum("fresh" in items(listed) for listed in model.recommend_many(asked))
        assert least <= shown <= 100
    model.learn(users[:10], "fresh", None, END - 6 * DAY)  # its trial is over
    assert not any("fresh" in items(listed) for listed in model.recommend_many(strangers))


def test_a_title_like_no_other_is_tried_on_visitors_without_an_id(model):
    model.send({"op": "item", "item": "fresh", "title": "Zyzzyva", "ts": END})
    shown = 0
    for step in range(60):
        model.learn(f"u{step}", "crime0", None, END)
        shown += "fresh" in items(model.recommend())
    assert 5 <= shown <= 30


@pytest.mark.parametrize("route", ["before the events", "in the first file", "among old items"])
def test_an_old_item_without_events_is_not_new(route):
    model = Recommender()
    rows = [{"op": "item", "item": item, "tags": ["crime"]} for item in ("dead", "crime1")]
    if route == "before the events":
        model.send(*rows)
    model.learn(*cinema_events(users=100))
    if route == "in the first file":
        model.send(*(row | {"ts": 0, "file_time": END} for row in reversed(rows)))
    elif route == "among old items":
        model.send(*rows)
    lists = model.recommend_many([f"{kind}{n}" for kind in "us" for n in range(100)])
    assert not any("dead" in items(listed) for listed in lists)
    filed = {"ts": 0, "file_time": END + 1} if route == "in the first file" else {}
    model.send({"op": "item", "item": "fresh", "tags": ["crime"], **filed})
    assert any("fresh" in items(one) for one in model.recommend_many(map(str, range(100))))


def test_together_finds_what_is_taken_days_later_and_the_end_of_a_long_order():
    rng, model, rows = np.random.default_rng(0), Recommender(), []
    for user in range(600):
        time, others = START + 300 * user, [f"i{n}" for n in rng.integers(1500, size=70)]
        first, last, pause = [("printer", "ink", 2 * DAY), ("kit", "end", 0), ("a", "b", 0)][
            user % 3
        ]
        order = [first, *others] if user % 3 < 2 else others
        rows += [(time + step, f"u{user}", item) for step, item in enumerate(order)]
        rows.append((time + 100 + pause, f"u{user}", last))
    times, users, bought = zip(*sorted(rows), strict=True)
    model.learn(users, bought, None, times)
    assert items(model.similar_items("printer", 1, "together")) == ["ink"]
    assert items(model.similar_items("kit", 1, "together")) == ["end"]
    assert "ink" not in items(model.similar_items("printer", 50, "item_cf"))


def test_a_retrain_without_ratings_refits_taste_behind_its_gate(model):
    engine = model._engine
    live = engine.learned.model.signals.taste
    before, live.arrivals["won"] = (
        live.factors.item_vectors.copy(),
        1,
    )  # a live model that never errs
    verdict = model.retrain()
    assert (verdict.accepted, verdict.reason, verdict.taste.live_auc) == (False, "worse", 1)
    assert (live.factors.item_vectors == before).all()

    live.arrivals["won"], live.factors.item_vectors[:] = 0, 0
    retraining = engine.begin_retrain()
    fan(model, "crime")
    model.forget("u1")
    retraining.run()
    verdict = engine.finish_retrain()
    assert (verdict.accepted, verdict.reason) == (True, "accepted")
    assert verdict.taste.candidate_auc > 0.65
    assert of_genre(model.recommend("fan", method="taste"), "crime") >= 8
    vectors = engine.learned.model.signals.taste.factors.user_vectors
    assert vectors[engine.users.rows["fan"]].any()
    assert not vectors[engine.users.ids.index("")].any()
