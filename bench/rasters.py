"""Synthetic elevation as Cloud Optimized GeoTIFFs of 8192 x 8192 pixels."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import Affine

from bench.inputs import generated

SIDE = 8192
PIXEL = 30
WEST, NORTH = 300_000, 5_800_000
NODATA = -9999

# GDAL's default for a COG, and the usual choice for floats.
KINDS: dict[str, tuple[str, dict[str, object]]] = {
    "int16-lzw": ("int16", {"compress": "lzw"}),
    "float32-deflate": ("float32", {"compress": "deflate", "predictor": "yes", "level": 1}),
}


def _elevation() -> np.ndarray:
    """Ridges at several scales with a little noise. The sea, a sixth or so, holds no data."""
    generator = np.random.default_rng(1)
    along = np.linspace(0, 1, SIDE, dtype=np.float32)
    waves = 3.0 * 2 ** np.arange(10, dtype=np.float32)
    down, across = (
        np.sin(np.outer(along, waves) + generator.uniform(0, 6, waves.size).astype(np.float32))
        for _ in range(2)
    )
    height = 500 + (down * 3000 / waves) @ across.T
    height += generator.random(height.shape, np.float32)
    return np.where(height < 0, NODATA, height.round(2))


@generated("rasters", version=1)
def rasters(folder: Path) -> None:
    elevation = _elevation()
    grid = {"crs": "EPSG:32631", "transform": Affine(PIXEL, 0, WEST, 0, -PIXEL, NORTH)}
    shared = grid | {"nodata": NODATA, "overviews": "none"}
    for name, (dtype, options) in KINDS.items():
        with rasterio.open(
            folder / f"{name}.tif", "w", "COG", SIDE, SIDE, 1, dtype=dtype, **shared, **options
        ) as file:
            file.write(elevation.astype(dtype), 1)
