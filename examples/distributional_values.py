"""Learns the distribution of returns along a corridor in JAX, by quantile regression.

An agent walks right through six cells. Each step pays a little noise, and the last pays either -1
or 3. A small network gives the quantiles of the return from each cell. It needs `pip install jax`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from thalweg.losses import quantile_huber  # in place of coax.value_losses.quantile_huber

CELLS, DISCOUNT, NOISE = 6, 0.9, 0.2
QUANTILES, HIDDEN, BATCH, STEPS = 32, 32, 64, 3000
LEVELS = (jnp.arange(QUANTILES) + 0.5) / QUANTILES


def rewards(key, cells):
    noise, coin = jax.random.split(key)
    prize = jnp.where(jax.random.bernoulli(coin, 0.4, cells.shape), 3.0, -1.0)
    return NOISE * jax.random.normal(noise, cells.shape) + prize * (cells == CELLS - 1)


def returns(weights, cells):
    """The network's quantiles, of shape (batch, QUANTILES)."""
    return jnp.tanh(jax.nn.one_hot(cells, CELLS) @ weights[0]) @ weights[1]


def loss(weights, cells, paid):
    onward = jnp.where(cells[:, None] < CELLS - 1, returns(weights, cells + 1), 0.0)
    targets = jax.lax.stop_gradient(paid[:, None] + DISCOUNT * onward)
    # A wide delta would pull the quantiles toward the mean.
    return quantile_huber(targets, returns(weights, cells), LEVELS, delta=0.05)


@jax.jit
def train(weights, key):
    def step(weights, inputs):
        key, rate = inputs
        where, luck = jax.random.split(key)
        cells = jax.random.randint(where, (BATCH,), 0, CELLS)
        slopes = jax.grad(loss)(weights, cells, rewards(luck, cells))
        return jax.tree.map(lambda w, slope: w - rate * slope, weights, slopes), None

    rates = jnp.linspace(0.1, 0.0, STEPS)
    return jax.lax.scan(step, weights, (jax.random.split(key, STEPS), rates))[0]


def simulated_quantiles(rng, cell):
    paid = NOISE * rng.normal(size=(20_000, CELLS - cell))
    paid[:, -1] += np.where(rng.random(len(paid)) < 0.4, 3.0, -1.0)
    return np.quantile(paid @ DISCOUNT ** np.arange(CELLS - cell), np.asarray(LEVELS))


def main():
    rng = np.random.default_rng(0)
    start = [rng.normal(size=(CELLS, HIDDEN)), np.zeros((HIDDEN, QUANTILES))]
    weights = train(start, jax.random.key(0))
    learnt = np.asarray(jax.jit(returns)(weights, np.arange(CELLS)))

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for cell in (0, 3, 5):
        truth = simulated_quantiles(rng, cell)
        error = np.abs(learnt[cell] - truth).mean()
        print(f"cell {cell}: mean return {learnt[cell].mean():.2f}, quantiles off by {error:.2f}")
        (line,) = axes.plot(LEVELS, truth, linewidth=1)
        axes.plot(
            LEVELS, learnt[cell], "o", color=line.get_color(), ms=4, label=f"from cell {cell}"
        )
    axes.set(
        xlabel="quantile", ylabel="return", title="Learnt (dots) and simulated (lines) returns"
    )
    axes.legend(frameon=False)
    figure.savefig("distributional_values.png", dpi=120)
    print("Saved distributional_values.png")


if __name__ == "__main__":
    main()
