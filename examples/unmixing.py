"""Unmixes a generated hyperspectral image with `nnls`, and draws the abundance maps.

Each pixel is a non-negative mixture of four materials, plus noise. The library holds 25 slightly
different spectra of each material, so its columns are nearly collinear, as in a real one.
"""

import time

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter, gaussian_filter1d

import thalweg as tw

SIDE, VARIANTS, NOISE = 128, 25, 0.01
MICROMETRES = np.linspace(0.4, 2.5, 200)
# Reflectance at a few wavelengths in micrometres, loosely after each kind of surface.
MATERIALS = {
    "vegetation": {0.4: 0.04, 0.55: 0.12, 0.68: 0.04, 0.76: 0.5, 1.25: 0.45, 1.45: 0.15, 1.7: 0.3,
                   1.95: 0.05, 2.2: 0.16, 2.5: 0.05},
    "soil": {0.4: 0.08, 0.8: 0.27, 1.3: 0.4, 1.42: 0.36, 1.7: 0.46, 1.92: 0.36, 2.1: 0.43,
             2.5: 0.33},
    "clay": {0.4: 0.45, 0.7: 0.65, 1.3: 0.7, 1.4: 0.42, 1.55: 0.68, 2.05: 0.6, 2.2: 0.3, 2.5: 0.4},
    "water": {0.4: 0.16, 0.52: 0.22, 0.7: 0.09, 0.9: 0.02, 2.5: 0.01},
}  # fmt: skip


def make_library(rng):
    """Spectra of shape (bands, materials * VARIANTS), grouped by material."""
    means = [np.interp(MICROMETRES, list(at), list(at.values())) for at in MATERIALS.values()]
    spectra = gaussian_filter1d(np.repeat(means, VARIANTS, axis=0), 2)
    ripples = gaussian_filter1d(rng.normal(size=spectra.shape), 12)
    return (spectra * (1 + 0.2 * ripples)).T


def make_scene(library, rng):
    """The true abundances (materials, pixels), and the image (bands, pixels)."""
    fields = gaussian_filter(rng.normal(size=(len(MATERIALS), SIDE, SIDE)), (0, 7, 7), mode="wrap")
    abundances = np.exp(2.5 * fields / fields.std()).reshape(len(MATERIALS), -1)
    abundances /= abundances.sum(axis=0)
    image = NOISE * rng.normal(size=(len(library), SIDE * SIDE))
    for material, share in enumerate(abundances):  # each pixel has its own variant
        image += share * library[:, material * VARIANTS + rng.integers(VARIANTS, size=len(share))]
    return abundances, image


def draw(library, truth, found, filename):
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    grid = figure.subplots(3, len(MATERIALS), height_ratios=[0.6, 1, 1], sharey="row")
    for column, name, spectra, *maps in zip(
        grid.T, MATERIALS, np.hsplit(library, len(MATERIALS)), truth, found, strict=True
    ):
        column[0].plot(MICROMETRES, spectra, color="tab:blue", linewidth=0.4)
        column[0].set(title=name, xlabel="wavelength (µm)")
        for axes, values in zip(column[1:], maps, strict=True):
            picture = axes.imshow(values.reshape(SIDE, SIDE), vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
    for axes, label in zip(grid[:, 0], ["library reflectance", "true", "from nnls"], strict=True):
        axes.set_ylabel(label)
    figure.colorbar(picture, ax=grid[1:], label="abundance")
    figure.savefig(filename, dpi=110)


def main():
    rng = np.random.default_rng(0)
    library = make_library(rng)
    truth, image = make_scene(library, rng)

    start = time.perf_counter()
    fit = tw.nnls(library, image)
    print(f"{fit}\n{SIDE * SIDE} pixels in {time.perf_counter() - start:.2f} s by {fit.method}")

    found = fit.coef.reshape(len(MATERIALS), VARIANTS, -1).sum(axis=1)
    for name, errors in zip(MATERIALS, found - truth, strict=True):
        print(f"{name:12} root-mean-square abundance error {np.sqrt(np.mean(errors**2)):.3f}")
    draw(library, truth, found, "abundances.png")
    print("Saved abundances.png")


if __name__ == "__main__":
    main()
