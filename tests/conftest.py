from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import tinygrad_edu as tg

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    tg.manual_seed(0)


@pytest.fixture(scope="session")
def cat_folder():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not (folder / "train_catvnoncat.h5").exists():
        pytest.skip("the course's cat files are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def cats(cat_folder):
    """x_train, y_train, x_test, y_test, with one row per image."""
    import h5py

    data = []
    for part in ("train", "test"):
        with h5py.File(cat_folder / f"{part}_catvnoncat.h5") as file:
            images = file[f"{part}_set_x"][:]
            data += [images.reshape(len(images), -1) / 255, file[f"{part}_set_y"][:]]
    return data
