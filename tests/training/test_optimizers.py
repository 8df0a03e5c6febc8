import numpy as np
import pytest

from mlnb.training.tuning.study import OPTIMIZERS, RandomOptimization

OPTIMUM = np.array([3.0, -2.0, 0.5, 4.0, -1.0])
FUNCTIONS = {
    "sphere": lambda offsets: -(offsets**2).sum(axis=1),
    "tilted ellipsoid": lambda offsets: -(np.cumsum(offsets, axis=1) ** 2).sum(axis=1),
    "cone in thousandths": lambda offsets: -np.abs(offsets).sum(axis=1) / 1000,
    "ackley": lambda offsets: (
        20 * np.exp(-0.2 * np.sqrt((offsets**2).mean(axis=1)))
        + np.exp(np.cos(2 * np.pi * offsets).mean(axis=1))
    ),
}


def optimize(method, function, seed, high=10.0, moving=(True,) * 5, batches=600):
    """Every point tried, and the best."""
    search = OPTIMIZERS[method](np.full(5, -10.0), np.full(5, high), function(-OPTIMUM[None])[0], seed)
    tried = []
    for batch in range(batches):
        tried.append(search.ask(2, batch / batches, np.array(moving)))
        search.tell(tried[-1], function(tried[-1] - OPTIMUM))
    tried = np.concatenate(tried)
    return tried, tried[function(tried - OPTIMUM).argmax()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("method", OPTIMIZERS)
def test_a_search_finds_the_optimum(method, name, seed):
    assert optimize(method, FUNCTIONS[name], seed)[1] == pytest.approx(OPTIMUM, abs=0.15)


@pytest.mark.parametrize("method", OPTIMIZERS)
def test_a_search_keeps_within_bounds_and_moves_only_what_it_may(method):
    tried, best = optimize(method, FUNCTIONS["sphere"], 0, high=2.0, moving=[True, True, True, True, False])
    assert tried.max() == 2
    assert not tried[:, 4].any()
    assert best == pytest.approx([2, -2, 0.5, 2, 0], abs=0.15)


def test_a_flat_function_leaves_spsa_where_it_began():
    tried, _ = optimize("spsa", lambda offsets: np.zeros(len(offsets)), 0, batches=20)
    assert tried.mean(axis=0) == pytest.approx(np.zeros(5))


def test_the_variance_of_random_optimization_falls_linearly():
    search = RandomOptimization(np.array([-99.0]), np.array([99.0]), 0.0, 0)
    variances = [search.ask(5000, spent, np.array([True])).var() for spent in (0, 0.5, 0.75)]
    assert variances == pytest.approx([1, 0.5, 0.25], rel=0.06)
