import numpy as np
import pytest
from pydantic import ValidationError

from freshrec.engine.ratings import online
from freshrec.engine.state import arrays
from freshrec.settings.factors import FactorSettings
from tests.engine.rating_streams import DAY, START, Learner, planted, rmse, stream_of


def reference_errors(stream, settings, starts):
    """The model of docs/lists.md without replays, in float64, from the same random start."""
    s = settings
    p, q = starts.user_factors.astype(float), starts.item_factors.astype(float)
    m, first_d = starts.item_terms[:, 4:].astype(float), starts.bins[0].astype(float)
    # A user's bias, visit, slope and fame slope; an item's bias.
    x, x_variance = np.zeros((len(p), 4)), np.tile([0.13, 0.07, 0.1, 0.003], (len(p), 1))
    b, b_variance = np.zeros(len(q)), np.full(len(q), 0.2)
    n_user, n_item, last = np.zeros(len(p)), np.zeros(len(q)), np.zeros(len(p))
    newcomer = usual_fame = 0.0
    bins, errors = {}, []
    for n, (u, i, rating, time) in enumerate(zip(*stream, strict=True)):
        d = bins.setdefault(time // s.bin_width, bins[max(bins)].copy() if bins else first_d)
        fade = 1 / (1 + (time - last[u]) / s.visit_gap)
        x[u, 1] *= fade
        x_variance[u, 1] += (1 - fade**2) * (0.07 - x_variance[u, 1])
        fame = np.interp(1 + n_item[i], 2.0 ** np.arange(20), np.arange(20)) - usual_fame
        y = np.array([1, 1, b[i], fame])
        estimate = x[u] @ y + b[i] + m[i] @ d + p[u] @ q[i] + newcomer / (1 + n_user[u])
        past, seen = stream.ratings[:n] if n else np.zeros(1), stream.ratings[: n + 1]
        errors.append(rating - np.clip(past.mean() + past.std() * estimate, past.min(), past.max()))

        e = np.clip((rating - seen.mean()) / (seen.std() or 1) - estimate, -3, 3)
        p[u], q[i] = (
            p[u] + s.factor_rate * (2 * e * q[i] - s.factor_penalty * p[u]),
            q[i] + s.factor_rate * (2 * e * p[u] - s.factor_penalty * q[i]),
        )
        m[i], d[:] = (
            m[i] + s.time_rate * (2 * e * d - s.time_penalty * m[i]),
            d + s.time_rate * (2 * e * m[i] - s.time_penalty * d),
        )
        x[u, 0] += s.bias_rate * (2 * e - s.bias_penalty * x[u, 0])
        b[i] += s.bias_rate * (2 * e - s.bias_penalty * b[i])
        if s.adaptive_biases and s.bias_rate:
            variance = 0.6 + x_variance[u] @ y**2 + b_variance[i]
            x_gain, b_gain = x_variance[u] * y / variance, b_variance[i] / variance
            x[u] += x_gain * e
            b[i] += b_gain * e
            x_variance[u] *= 1 - x_gain * y
            b_variance[i] *= 1 - b_gain
            newcomer += 0.002 * e / (1 + n_user[u])
            usual_fame += 0.001 * fame
        n_user[u], n_item[i], last[u] = n_user[u] + 1, n_item[i] + 1, time
    return np.array(errors)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"bias_rate": 0, "time_rank": 0, "factor_penalty": 0}, id="funk"),
        pytest.param({"bias_rate": 0, "time_rank": 0}, id="regularised"),
        pytest.param({"adaptive_biases": False, "time_rank": 0}, id="biased"),
        pytest.param({"adaptive_biases": False, "time_rate": 0.05}, id="time-bins"),
        pytest.param({"rank": 21, "time_rank": 5, "visit_gap": "2d"}, id="odd-ranks"),
        pytest.param({"rank": 0}, id="no-factors"),
        pytest.param({}, id="defaults"),
    ],
)
def test_steps_agree_with_a_float64_reference(settings):
    stream = planted(1200, users=40, items=40, season=1.0)
    learner = Learner(scale=None, replays=0, **settings)
    learner.add_rows(40, 40)
    expected = reference_errors(stream, learner.settings, learner.model)
    np.testing.assert_allclose(learner.learn(stream), expected, atol=2e-4)


def test_learning_reports_the_prediction_from_before():
    stream, learner = planted(400), Learner()
    learner.add_rows(200, 150)
    for n in range(400):
        event = stream.part(slice(n, n + 1))
        expected = event.ratings - learner.predictions(event)
        assert learner.learn(event) == pytest.approx(expected, abs=1e-5)


def test_planted_tastes_are_recovered_and_replays_help():
    stream = planted(20_000)
    full, once, biases = (
        rmse(Learner(**settings).learn(stream)[5000:])
        for settings in ({}, {"replays": 0}, {"rank": 0})
    )
    assert full < once < 0.9 * biases


def test_time_factors_follow_a_planted_rise_and_fall():
    stream = planted(20_000, taste=0, season=1.0)
    assert rmse(Learner().learn(stream)) < 0.85 * rmse(Learner(time_rank=0).learn(stream))


def test_batches_capacity_and_a_reload_change_nothing():
    stream, whole, pieces = planted(3000), Learner(), Learner()
    whole.add_rows(200, 150)
    expected, errors = whole.learn(stream), []
    for rows in np.split(np.arange(3000), [1, 2, 70, 71, 900, 2500]):
        errors.append(pieces.learn(stream.part(rows)))
        saved = arrays.named_arrays(pieces.model, pieces.users, pieces.items)
        fresh = online.create(pieces.settings, None)
        pieces.model = arrays.with_arrays(
            fresh, {name: array.copy() for name, array in saved.items()}
        )
    assert np.array_equal(np.concatenate(errors), expected)
    assert pieces.contents() == whole.contents()


@pytest.mark.parametrize("settings", [{}, {"rank": 5, "time_rank": 1}, {"rank": 0, "time_rank": 0}])
def test_the_product_of_the_published_vectors_is_the_prediction(settings):
    stream, learner = planted(5000, season=1.0), Learner(**settings)
    learner.learn(stream)
    model, user = learner.model, int(stream.users[-1])
    ours, unknown = np.empty((2, online.vector_size(model)), np.float32)
    for time in (0.0, stream.times[2500], stream.times[-1] + 60, 4e9):
        online.item_vector(model, -1, time, unknown)
        theirs = np.vstack([unknown, online.item_vectors(model, learner.items, time)])
        for who in (-1, 0, user):
            online.user_vector(model, who, time, ours)
            expected = [online.predict(model, who, i, time) for i in range(-1, learner.items)]
            assert (theirs @ ours).clip(*online.bounds(model)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("times", "plus"), [(0.5, -1.5), (5, -15), (25, -25), (1e-4, 0), (1, 1e3)])
def test_any_scale_is_learned_as_well(times, plus):
    stars = planted(8000)
    errors = Learner().learn(stars._replace(ratings=stars.ratings * times + plus))
    assert rmse(errors[1:]) / times == pytest.approx(rmse(Learner().learn(stars)[1:]), rel=0.01)


@pytest.mark.parametrize("dislike", [-1.0, 0.0])
def test_a_rare_thumb_down_is_not_taken_for_a_stray_value(dislike):
    stream, learner = planted(5000), Learner()
    disliked = (stream.items == 7) & (np.arange(5000) > 500)
    learner.learn(stream._replace(ratings=np.where(disliked, dislike, 1.0)))
    assert online.bounds(learner.model) == (dislike, 1)
    now = stream.times[-1]
    assert online.predict(learner.model, -1, 7, now) < online.predict(learner.model, -1, 8, now)


@pytest.mark.parametrize("stray", [660.0, -660.0, 1e30])
@pytest.mark.parametrize("position", [0, 1, 2, 40, 4000, 7999])
def test_a_stray_rating_barely_moves_other_predictions(stray, position):
    stream, clean, soiled = planted(8000), Learner(), Learner()
    clean.learn(stream)
    ratings = stream.ratings.copy()
    ratings[position] = stray
    soiled.learn(stream._replace(ratings=ratings))
    others = stream.part(slice(0, 1000))
    assert online.bounds(soiled.model) == (1, 5)
    assert np.abs(soiled.predictions(others) - clean.predictions(others)).mean() < 0.03


def test_a_scale_that_widens_for_good_is_followed():
    stream, learner = planted(4000), Learner()
    learner.learn(stream._replace(ratings=stream.ratings * np.where(np.arange(4000) < 2000, 1, 20)))
    assert online.bounds(learner.model) == (1, 100)


def test_a_declared_scale_bounds_predictions_from_the_start():
    learner = Learner(scale=(0.0, 10.0))
    assert online.predict(learner.model, -1, -1, START) == 5
    learner.learn(planted(500))
    assert online.bounds(learner.model) == (0, 10)


def test_equal_ratings_are_predicted_exactly():
    stream = planted(2000)
    assert not Learner().learn(stream._replace(ratings=np.full(2000, 4.0)))[1:].any()


def test_factors_that_decay_never_become_subnormal():
    stream, learner = planted(20_000), Learner(factor_rate=0.25, factor_penalty=1.2)
    learner.learn(stream._replace(ratings=np.full(20_000, 4.0)))
    sizes = np.abs(learner.model.user_factors)
    assert sizes.max() < 1e-12
    assert (sizes[sizes > 0] > 1e-18).all()  # so that their products are normal too


@pytest.mark.parametrize("rate", ["factor_rate", "bias_rate", "time_rate"])
def test_a_learning_rate_of_ten_is_refused(rate):
    with pytest.raises(ValidationError, match=rate):
        FactorSettings(**{rate: 10})


@pytest.mark.parametrize("penalty", [0, 4])
def test_the_highest_rates_stay_finite(penalty):
    rates = {f"{term}_rate": 0.25 for term in ("factor", "bias", "time")}
    penalties = {f"{term}_penalty": penalty for term in ("factor", "bias", "time")}
    learner = Learner(**rates, **penalties)
    assert np.isfinite(learner.learn(planted(25_000))).all()
    assert np.isfinite(online.item_vectors(learner.model, learner.items, START)).all()


@pytest.mark.parametrize("bin_width", ["1s", "30d"])
def test_a_history_from_1998_serves_today(bin_width):
    stream, learner = planted(12_000), Learner(bin_width=bin_width)
    errors = learner.learn(stream._replace(times=stream.times - 8e8 * (np.arange(12_000) < 11_000)))
    assert rmse(errors[11_000:]) < 1.1 * rmse(errors[10_000:11_000])


def test_a_late_event_moves_only_its_own_bin_and_leaves_the_visit_open():
    stream, learner = planted(5000, season=1.0), Learner()
    learner.learn(stream)
    user, late = int(stream.users[-1]), stream.times[2500]
    bins = learner.model.bins.copy()
    learner.learn(stream_of((user, 150, 5, late)))
    moved = np.flatnonzero((learner.model.bins != bins).any(axis=1))
    assert moved.tolist() == [late // (30 * DAY) % len(bins)]
    assert learner.model.user_terms[user]["time"] == stream.times[-1]


def test_a_new_bin_starts_from_its_predecessor():
    stream, learner = planted(5000, season=1.0), Learner()
    learner.learn(stream)
    now = stream.times[-1]
    before = online.item_vectors(learner.model, 150, now)
    assert np.array_equal(online.item_vectors(learner.model, 150, now + 900 * DAY), before)
    learner.learn(stream_of((200, 150, 3, now + 900 * DAY)))
    between = online.item_vectors(learner.model, 150, now + 450 * DAY)
    assert between[:, -1] == pytest.approx(before[:, -1], abs=0.002)


def test_a_mood_lasts_for_the_visit():
    stream, learner = planted(5000), Learner()
    learner.learn(stream)
    now = stream.times[-1]
    learner.learn(stream_of(*[(0, 150 + n, 1, now + n) for n in range(8)]))
    soon, later = (online.predict(learner.model, 0, -1, now + gap) for gap in (10, DAY))
    assert soon < later - 0.3


def test_a_forgotten_user_leaves_nothing_and_is_not_replayed():
    stream, learner = planted(6000), Learner()
    learner.learn(stream.part(slice(0, 3000)))
    learner.forget(7)
    rest = stream.part(slice(3000, None))
    learner.learn(rest.part(rest.users != 7))
    assert not learner.model.user_factors[7].any()
    assert not any(learner.model.user_terms[7].tobytes())
    assert 7 not in learner.model.errors["user"]


def test_a_removed_rating_is_not_replayed():
    stream, learner = planted(3000), Learner(replays=16)
    learner.learn(stream_of((200, 0, 5, START), (201, 0, 1, START)))
    learner.unrate(200, 0, START)
    before = learner.model.user_factors[200:202].copy()
    learner.learn(stream)
    assert (learner.model.user_factors[200:202] != before).any(axis=1).tolist() == [False, True]
