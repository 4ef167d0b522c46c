import copy
import threading
from itertools import pairwise

import numpy as np
import pytest

from freshrec.engine.ratings import online
from freshrec.engine.ratings.retrain import Retraining, epochs, fold_errors, sample, train
from freshrec.engine.ratings.retrain.fit import Fit
from freshrec.settings.factors import FactorSettings
from tests.engine.rating_streams import START, Learner, planted, rmse, stream_of

STREAM = planted(9000, users=300)
EARLIER, LATER = STREAM.part(slice(0, 6000)), STREAM.part(slice(6000, None))


def learned(stream=EARLIER, **settings):
    learner = Learner(**{"rank": 6, **settings})
    learner.learn(stream)
    return learner


def begin(learner):
    return Retraining(learner.settings, learner.model, learner.past, *learner.seeds())


def finish(retraining, learner):
    return retraining.finish(learner.model, learner.past, *learner.seeds())


def retrain(learner):
    retraining = begin(learner)
    retraining.run()
    return finish(retraining, learner)


def arrive(stream, learner, retraining):
    learner.learn(stream)
    retraining.note(*stream)


def folds(stream, **settings):
    return fold_errors(FactorSettings(**{"rank": 6, **settings}), None, *stream, 3, lambda: None)


def reference_fit(ratings, starts, penalty, rank):
    """The schedule of docs/lists.md in float64, with no cache: every error is computed anew."""
    users, items = len(starts.user_factors), len(starts.item_factors)
    n_user = np.bincount(ratings["user"], minlength=users)
    n_item, n_bin = np.bincount(ratings["item"], minlength=items), np.bincount(ratings["bin"])
    fame = np.interp(1 + n_item, 2.0 ** np.arange(20), np.arange(20))
    fame -= fame[ratings["item"]].mean()
    p, q = np.zeros((users, rank)), np.zeros((items, rank))
    b_user, slope, fame_slope, b_item = *np.zeros((3, users)), np.zeros(items)
    m, d = starts.item_terms[:, 4:].astype(float), starts.bins.astype(float)

    def moved(value, gradient, count, pace, weight, prior):
        rate = pace / (count + max(20, 10 * pace))
        return (value + rate * gradient) / (1 + rate * (weight + prior / count))

    def epoch(k):
        errors = []
        for u, i, t, target in ratings.tolist():
            estimate = b_user[u] + (1 + slope[u]) * b_item[i] + fame_slope[u] * fame[i]
            errors.append(e := target - estimate - m[i] @ d[t] - p[u] @ q[i])
            p[u, k], q[i, k], b_user[u], slope[u], fame_slope[u], b_item[i], m[i], d[t] = (
                moved(p[u, k], e * q[i, k], n_user[u], 16, penalty, 40 * penalty),
                moved(q[i, k], e * p[u, k], n_item[i], 16, penalty, 40 * penalty),
                moved(b_user[u], e, n_user[u], 0.5, 0.005, 2),
                moved(slope[u], e * b_item[i], n_user[u], 0.1, 0, 14),
                moved(fame_slope[u], e * fame[i], n_user[u], 0.1, 0, 200),
                moved(b_item[i], e * (1 + slope[u]), n_item[i], 0.5, 0.005, 3),
                moved(m[i], e * d[t], n_item[i], 1, 0.08, 40),
                moved(d[t], e * m[i], n_bin[t], 10, 0.01, 0),
            )
        return rmse(errors)

    curve, outcomes = [epoch(0) for _ in range(3)], []
    for k in range(rank):
        p[:, k], q[:, k] = 2 * starts.user_factors[:, k], 2 * starts.item_factors[:, k]
        curve = curve[-1:]
        for count in range(1, 20 + k + 1):
            curve.append(epoch(k))
            if count >= 6 + k // 8 and curve[count - 5] - curve[count] < 0.0001:
                break
        outcomes.append((count, curve[-1]))
    return outcomes, p, q, b_user, b_item, m


@pytest.mark.parametrize(("penalty", "time_rank"), [(0.02, 4), (0.5, 0), (0.1, 6)])
def test_factor_by_factor_agrees_with_a_slow_reference(penalty, time_rank):
    stream = planted(400, users=25, items=20, season=1.0)
    learner = Learner(rank=3, time_rank=time_rank)
    learner.add_rows(25, 20)
    starts, ratings = train.sized(learner.model, 25, 20), np.zeros(400, sample.RATING)
    sample.from_log(starts, *stream, ratings)
    outcomes, p, q, b_user, b_item, m = reference_fit(ratings, starts, penalty, 3)

    model = copy.deepcopy(starts)
    model.user_factors[:] = 0
    fit = Fit(model, ratings, np.zeros(1, bool))
    fit.fit_terms(3)
    for factor, expected in enumerate(outcomes):
        assert fit.fit_factor(factor, starts, penalty) == pytest.approx(expected, abs=1e-5)
    assert model.user_factors[:, :3] == pytest.approx(p, abs=1e-4)
    assert model.item_factors[:, :3] == pytest.approx(q, abs=1e-4)
    assert model.user_terms["bias"] == pytest.approx(b_user, abs=1e-4)
    assert model.item_terms[:, 0] == pytest.approx(b_item, abs=1e-4)
    assert model.item_terms[:, 4:] == pytest.approx(m, abs=1e-4)


@pytest.mark.parametrize(
    ("curve", "fewest", "settled"),
    [
        ([1, 1, 1, 1, 1, 1], 5, True),
        ([1, 1, 1, 1, 1, 1], 6, False),
        ([2, 1, 1, 1, 1, 1, 0.99991], 5, True),
        ([2, 1, 1, 1, 1, 1, 0.99989], 5, False),
        ([2, 2, 1, 1, 1, 1, 1], 5, False),
        ([1, 1, 1, 1, 1, 1, 1.1], 5, True),
    ],
)
def test_a_factor_stops_when_five_epochs_gain_under_a_ten_thousandth(curve, fewest, settled):
    assert epochs.has_settled(np.array(curve, float), len(curve) - 1, fewest) == settled


def test_epoch_bounds_grow_with_the_factor():
    bounds = [epochs.epoch_bounds(factor) for factor in range(512)]
    assert (bounds[0], bounds[8], bounds[31]) == ((6, 20), (7, 28), (9, 51))
    assert all(a[0] <= b[0] < b[1] and a[1] < b[1] for a, b in pairwise(bounds))


def test_real_factors_run_to_their_bound_and_empty_ones_stop_early():
    _, verdict = retrain(learned(rank=24))
    bounds = [epochs.epoch_bounds(factor) for factor in range(24)]
    assert all(
        low <= n <= high for n, (low, high) in zip(verdict.factor_epochs, bounds, strict=True)
    )
    assert verdict.factor_epochs[0] == bounds[0][1]
    assert verdict.factor_epochs[-1] == bounds[-1][0]
    assert verdict.factor_rmse[0] > verdict.factor_rmse[1] >= verdict.factor_rmse[-1]
    assert verdict.rmse_after_joint <= verdict.rmse_before_joint


@pytest.mark.parametrize("order", ["factor_by_factor", "all_at_once"])
def test_a_good_candidate_is_accepted_on_an_idle_stream(order):
    learner = learned(retrain_order=order)
    before = learner.contents()
    model, verdict = retrain(learner)
    assert verdict[:4] == (True, "accepted", 6000, 600)
    assert verdict.candidate_rmse < 0.95 * verdict.live_rmse
    assert learner.contents() == before
    old, new = (LATER.ratings - learner.predictions(LATER, m) for m in (learner.model, model))
    assert rmse(new) < 0.95 * rmse(old)


def test_a_bad_candidate_is_refused():
    model, verdict = retrain(learned(planted(20_000), retrain_penalty=1000))
    assert (model, verdict.accepted, verdict.reason) == (None, False, "worse")
    assert verdict.candidate_rmse > 1.1 * verdict.live_rmse


def test_the_gate_uses_the_errors_that_the_live_model_made_then():
    learner = Learner(rank=6)
    errors = learner.learn(EARLIER)
    assert retrain(learner)[1].live_rmse == pytest.approx(rmse(errors[-600:]))


def test_the_candidate_cannot_see_what_it_is_judged_on():
    noise = EARLIER._replace(ratings=np.random.default_rng(1).integers(1, 6, 6000).astype(float))
    _, verdict = retrain(learned(noise, rank=32, retrain_penalty=0.001))
    assert verdict.factor_rmse[-1] < 0.5 * noise.ratings.std()
    assert verdict.candidate_rmse > noise.ratings.std()


def test_only_standing_ratings_are_copied_and_each_once():
    learner = learned()
    pairs, now = list(zip(EARLIER.users.tolist(), EARLIER.items.tolist(), strict=True)), START * 2
    removed, changed = pairs[-2:]
    learner.unrate(*removed, now)
    learner.learn(stream_of((*changed, 1.5, now)))
    learner.forget(9)
    ratings, held = sample.split_history(learner.model, learner.past)
    expected = {pair for pair in pairs if pair[0] != 9} - {removed}
    copied = ratings[["user", "item"]].tolist() + held[["user", "item"]].tolist()
    assert sorted(copied) == sorted(expected)
    assert held[-1][["user", "item", "rating"]].tolist() == (*changed, 1.5)
    assert (np.diff(held["time"]) >= 0).all()


def test_grouping_keeps_every_rating_and_the_random_order_within_a_group():
    ratings = np.zeros(50_000, sample.RATING)
    ratings["user"], ratings["item"] = np.arange(50_000) // 2, np.arange(50_000)
    sample.shuffle(ratings)
    sample.group_by_users(ratings, 25_000)
    assert np.array_equal(ratings["user"][ratings["item"].argsort()], np.arange(50_000) // 2)
    assert (np.diff(ratings["user"].astype(int) // 4096) >= 0).all()
    assert abs(np.corrcoef(ratings["user"][:8000], np.arange(8000))[0, 1]) < 0.05


def test_a_stray_rating_among_the_last_does_not_decide_the_gate():
    learner = learned()
    learner.learn(stream_of((0, 150, 660, EARLIER.times[-1])))
    _, verdict = retrain(learner)
    assert verdict.accepted
    assert verdict.live_rmse < 1.5


def test_the_penalty_suits_the_data():
    clear, noisy = (retrain(learned(planted(9000, taste=taste)))[1] for taste in (0.8, 0))
    assert clear.penalty < 0.08 <= noisy.penalty


def test_the_chosen_penalty_is_near_the_best():
    best = min(rmse(folds(STREAM, retrain_penalty=penalty)) for penalty in (0.005, 0.02, 0.08, 0.3))
    assert rmse(folds(STREAM)) < 1.02 * best


@pytest.mark.parametrize("count", [0, 1, 99])
def test_too_few_ratings_leave_the_live_model(count):
    learner = learned(EARLIER.part(slice(0, count))) if count else Learner()
    model, verdict = retrain(learner)
    assert (model, *verdict[:3]) == (None, False, "too_few_ratings", count)


@pytest.mark.parametrize(
    "settings",
    [{"rank": 0}, {"time_rank": 0}, {"bias_rate": 0}, {"adaptive_biases": False}, {"bin_width": 1}],
)
def test_terms_that_are_switched_off_stay_off(settings):
    learner = learned(**settings)
    ratings, _ = sample.split_history(learner.model, learner.past)
    blank = online.create(learner.settings, None)
    blank.shared[:] = learner.model.shared
    model, report = train.train(
        learner.settings, blank, learner.seeds(), ratings, np.zeros(1, bool)
    )
    assert report.rmse_after_joint < 1
    for name in ("bias", "slope", "fame"):
        assert model.user_terms[name].any() == learner.model.user_terms[name].any()
    assert not model.user_factors[:, learner.settings.rank :].any()


def test_equal_ratings_retrain_to_a_finite_model():
    learner = learned(EARLIER._replace(ratings=np.full(6000, 4.0)))
    model, _ = retrain(learner)
    assert (learner.predictions(LATER, model) == 4).all()


def test_ratings_that_arrive_meanwhile_are_learned_exactly_once():
    learner = learned()
    retraining = begin(learner)
    arrive(LATER, learner, retraining)
    retraining.run()
    arrive(
        stream_of(*[(5000, item, 5, START * 2) for item in range(140, 160)]), learner, retraining
    )
    learner.add_rows(5002, 161)  # without a rating
    model, _ = finish(retraining, learner)
    live = learner.model
    assert np.array_equal(model.user_terms["count"], live.user_terms["count"])
    assert np.array_equal(model.item_terms[:, 2], live.item_terms[:, 2])
    assert np.array_equal(model.user_factors[5001], live.user_factors[5001])
    assert np.array_equal(model.item_factors[160], live.item_factors[160])
    assert online.predict(model, 5000, 3, START * 2) > online.predict(model, -1, 3, START * 2) + 1


def test_the_result_does_not_depend_on_how_far_the_background_got():
    results = []
    for early in (0, 10, 30):
        learner = learned()
        retraining = begin(learner)
        for turn, rows in enumerate(np.split(np.arange(3000), 30)):
            if turn == early:
                thread = threading.Thread(target=retraining.run)
                thread.start()
            if turn == 15:
                learner.forget(7)
                retraining.forget(7)
            arrive(LATER.part(rows), learner, retraining)
        retraining.run() if early == 30 else thread.join()
        results.append(learner.contents(finish(retraining, learner)[0]))
    assert results[0] == results[1] == results[2]


def test_a_user_forgotten_meanwhile_stays_forgotten_until_they_return():
    learner = learned()
    retraining = begin(learner)
    arrive(stream_of((7, 150, 5, START * 2), (300, 1, 5, START * 2)), learner, retraining)
    for user in (7, 8, 300):
        learner.forget(user)
        retraining.forget(user)
    arrive(stream_of((8, 150, 5, START * 2)), learner, retraining)
    retraining.run()
    model, _ = finish(retraining, learner)
    assert not model.user_factors[[7, 300]].any()
    assert not any(model.user_terms[[7, 300]].tobytes())
    assert not np.isin([7, 300], model.errors["user"]).any()
    assert model.user_terms[8]["count"] == 1


def test_a_retrained_model_goes_on_learning_new_tastes():
    learner = learned(planted(6000, taste=0))
    ratings, _ = sample.split_history(learner.model, learner.past)
    blank, stop = online.create(learner.settings, None), np.zeros(1, bool)
    blank.scale[:], blank.shared[:] = learner.model.scale, learner.model.shared
    harsh = FactorSettings(rank=6, retrain_penalty=1000)
    learner.model, _ = train.train(harsh, blank, learner.seeds(), ratings, stop)
    later = planted(20_000, seed=1)
    assert rmse(learner.learn(later._replace(times=later.times + 1e8))[-3000:]) < 0.7


@pytest.mark.parametrize("order", ["factor_by_factor", "all_at_once"])
@pytest.mark.parametrize("early", [True, False])
def test_a_cancelled_retrain_gives_no_model(order, early):
    learner = learned(retrain_order=order)
    retraining = begin(learner)
    for step in (retraining.cancel, retraining.run)[:: 1 if early else -1]:
        step()
    model, verdict = finish(retraining, learner)
    assert (model, verdict.accepted, verdict.reason) == (None, False, "cancelled")
    assert bool(verdict.factor_epochs) != early


def test_folds_are_repeatable_and_report_progress():
    calls = []
    errors = fold_errors(FactorSettings(rank=6), None, *STREAM, 3, lambda: calls.append(1))
    assert len(calls) == 3
    assert np.array_equal(errors, folds(STREAM))
    assert rmse(errors) < 0.8 * rmse(folds(STREAM, rank=0))


def test_folds_do_not_leak():
    noise = STREAM._replace(ratings=np.random.default_rng(1).integers(1, 6, 9000).astype(float))
    assert 1 < rmse(folds(noise)) / noise.ratings.std() < 1.05


def test_time_factors_lower_the_error_of_folds():
    stream = planted(9000, taste=0, season=1.0)
    assert rmse(folds(stream)) < 0.75 * rmse(folds(stream, time_rank=0))


def test_folds_need_two_ratings_each():
    assert np.isfinite(folds(STREAM.part(slice(0, 6)))).all()
    with pytest.raises(ValueError, match="3 folds need at least 6 ratings, not 5"):
        folds(STREAM.part(slice(0, 5)))
