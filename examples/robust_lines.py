"""Draws least squares, a Huber fit and a fan of quantiles through outliers and growing spread."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import thalweg as tw


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 600)
    y = 2 + x + (0.2 + 0.3 * x) * rng.normal(size=600)
    wild = (x < 4) & (rng.random(600) < 0.12)
    y[wild] += rng.uniform(14, 24, wild.sum())

    X, ends, levels = x[:, None], np.array([[0.0], [10.0]]), [0.1, 0.25, 0.5, 0.75, 0.85]
    ols = tw.ols(X, y, fit_intercept=True)
    huber = tw.huber_l2(X, y, 0.0, fit_intercept=True)
    fan = tw.quantile_l1(X, y, 0.0, quantile=levels, fit_intercept=True)
    print(ols.summary(), huber.summary(), fan.summary(), sep="\n\n")

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(x, y, s=7, color="0.7")
    shades = colormaps["Blues"](np.linspace(0.4, 1, len(levels)))
    for level, line, shade in list(zip(levels, fan.predict(ends).T, shades, strict=True))[::-1]:
        axes.plot(ends, line, color=shade, linewidth=1.2, label=f"quantile {level}")
    axes.plot(ends, huber.predict(ends), "--", color="tab:orange", linewidth=2.2, label="Huber")
    axes.plot(ends, ols.predict(ends), color="tab:red", linewidth=2.2, label="least squares")
    axes.set(xlabel="x", ylabel="y", title="Outliers tilt least squares, but not the robust fits")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig("robust_lines.png", dpi=120)
    print("\nSaved robust_lines.png")


if __name__ == "__main__":
    main()
