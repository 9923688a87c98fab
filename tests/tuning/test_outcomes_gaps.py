import itertools

import numpy as np
import pytest

from routelab.evaluation import gaps
from routelab.evaluation.design import Design
from routelab.evaluation.gaps import Goal, Setting


def draw(rng, n, places=1):
    p_solve = rng.random(n)
    weak, strong = rng.random(n) < p_solve, rng.random(n) < 0.85
    return p_solve.round(places), strong.astype(float) - weak


def test_a_curve_worked_by_hand():
    curve = gaps.gap_curve(np.array([0.1, 0.2, 0.2, 0.9]), np.array([1.0, 1, 0, 0]), np.ones(4))
    assert curve.share.tolist() == [0, 0.25, 0.75, 1]
    assert curve.share_for(0.5) == 0.25
    assert curve.share_for(0.75) == 0.5
    assert curve.mean_recovered == 0.25 * 0.25 + 0.5 * 0.75 + 0.25


def test_a_judge_that_says_one_thing_is_random_routing():
    _, gain = draw(np.random.default_rng(0), 200)
    curve = gaps.gap_curve(np.zeros(200), gain, np.ones(200))
    assert (curve.share_for(0.5), curve.mean_recovered) == pytest.approx((0.5, 0.5))


def test_weights_act_as_repeats():
    rng = np.random.default_rng(1)
    (score, gain), times = draw(rng, 100), rng.integers(1, 5, 100)
    weighted = gaps.gap_curve(score, gain, times.astype(float))
    repeated = gaps.gap_curve(score.repeat(times), gain.repeat(times), np.ones(times.sum()))
    assert weighted.gained == pytest.approx(repeated.gained)
    assert weighted.share == pytest.approx(repeated.share)


@pytest.mark.parametrize("goal", [Goal(gap=0.5), Goal(gap=0.9), Goal(max_strong=0.4)])
@pytest.mark.parametrize("seed", range(4))
def test_the_setting_is_the_best_that_a_search_of_the_grid_finds(seed, goal):
    rng = np.random.default_rng(seed)
    (p_solve, gain), steps, sizes = draw(rng, 150), rng.integers(3, size=150), (0.0, 0.1, 0.2)
    p_solve = np.clip(p_solve + 0.1 * steps, 0, 1)

    def rank(base, step):
        sent = p_solve < base + step * steps - 1e-9
        if goal.gap:
            return round(max(goal.gap * gain.sum() - gain[sent].sum(), 0), 6), sent.sum()
        return max(sent.sum() - goal.max_strong * 150, 0), -gain[sent].sum()

    grid = itertools.product(np.linspace(0, 1, 101), sizes)
    best = min(rank(base, step) for base, step in grid if base + 2 * step <= 1 + 1e-9)
    chosen = gaps.choose_setting(p_solve, steps, gain, np.ones(150), goal, sizes)
    assert rank(*chosen) == best
    assert chosen.base >= 0
    assert chosen.base + 2 * chosen.step <= 1


def test_a_sum_of_floats_does_not_cross_a_threshold():
    assert not Setting(0.4, 0.1).to_strong(np.array([0.6]), np.array([2]))[0]


def test_a_fold_has_no_say_in_its_own_threshold():
    p_solve, gain = draw(np.random.default_rng(2), 300, 3)
    folds, steps, weights = np.arange(300) % 5, np.zeros(300, dtype=int), np.ones(300)
    before, after = (
        gaps.route_held_out(p_solve, steps, it, weights, folds, Goal(gap=0.5))
        for it in (gain, np.where(folds == 0, 1.0, gain))
    )
    assert (before == after)[folds == 0].all()
    assert (before != after).any()


def test_intervals_cover_the_truth_when_every_row_is_repeated(monkeypatch):
    monkeypatch.setattr(gaps, "_RESAMPLES", 120)
    rng = np.random.default_rng(3)
    score, gain = draw(rng, 300_000)
    curve = gaps.gap_curve(score, gain, np.ones(len(gain)))
    truth = curve.share_for(0.5), curve.mean_recovered, gain[score < 0.3].sum() / gain.sum()
    design, covered = Design.of(1200, np.arange(1, 401).repeat(3)), []
    for _ in range(150):
        score, gain = (it.repeat(3) for it in draw(rng, 400))
        found = *gaps.summarise(score, gain, design), gaps.recovered(score < 0.3, gain, design)
        covered.append([it.low <= at <= it.high for it, at in zip(found, truth, strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.05)


def test_no_gap_has_no_parts():
    half, mean = gaps.summarise(np.arange(20.0), np.tile([1.0, -1.0], 10), Design.of(20))
    assert np.isnan([*half, *mean]).all()
