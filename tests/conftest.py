import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import settings

import metaphase
from metaphase.synthetic import draw_sample
from support import REPOSITORY

collect_ignore = [] if find_spec("detectron2") else ["paper"]  # `make test-paper` runs those

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("METAPHASE_DATA", REPOSITORY.parent / "shared/data")).resolve()
    if not (folder / "mitosis").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no labelled images in {folder}; set METAPHASE_DATA")
    return folder


@pytest.fixture(scope="session")
def sample():
    return draw_sample(900, 700, mitoses=5)


@pytest.fixture(scope="session")
def resting():
    """Without mitoses, whose drawn chromosomes are not one nucleus."""
    return draw_sample(900, 700, mitoses=0)


@pytest.fixture(scope="session")
def fluorescence(resting):
    """The same nuclei, bright on a dark ground, from a 12-bit camera."""
    dye = np.clip(170 - resting.pixels[..., 0].astype(float), 0, 80)
    return (100 + 30 * dye + np.random.default_rng(0).normal(0, 15, dye.shape)).astype(np.uint16)


@pytest.fixture
def sample_file(sample, tmp_path):
    sample.save(tmp_path / "sample.tif")
    return tmp_path / "sample.tif"


@pytest.fixture(scope="session")
def frame_paths(data):
    folder = data / "mitosis/mitos14-frames/images"
    return [path for case in ("H07", "H11", "H14") for path in sorted(folder.glob(f"{case}_*"))]


@pytest.fixture(scope="session")
def frames(frame_paths):
    """The val frames, at 0.2273 µm/px."""
    return [np.asarray(PIL.Image.open(path)) for path in frame_paths]


@pytest.fixture(scope="session")
def mitosis_detector():
    return metaphase.MitosisDetector(device="cpu")


@pytest.fixture(scope="session")
def nuclei_detector():
    return metaphase.NucleiDetector(device="cpu")


@pytest.fixture(scope="session", params=["mitosis", "nuclei"])
def either_detector(request):
    return request.getfixturevalue(f"{request.param}_detector")
