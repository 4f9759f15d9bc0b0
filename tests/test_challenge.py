import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

import jsonschema
import numpy as np
import pytest
import SimpleITK
import tifffile

from metaphase.bundles.bundle import SHIPPED
from support import REPOSITORY, matches, refusal, succeed

PROCESS = [sys.executable, REPOSITORY / "process.py"]


def exactly(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


POINT = exactly(
    point={"type": "array", "items": {"type": "number", "minimum": 0}, "minItems": 3, "maxItems": 3},
    name={"enum": ["mitotic figure", "non-mitotic figure", "nucleus"]},
    probability={"type": "number", "minimum": 0, "maximum": 1},
)
SCHEMA = exactly(
    type={"const": "Multiple points"},
    version={"const": {"major": 1, "minor": 0}},
    points={"type": "array", "items": POINT},
)


def read_output(path):
    content = json.loads(path.read_text())
    jsonschema.validate(content, SCHEMA)
    return content["points"]


def xy(points):
    return np.array([point["point"][:2] for point in points])


@pytest.fixture
def job(tmp_path):
    (tmp_path / "in").mkdir()
    return "--input", tmp_path / "in", "--output", tmp_path / "out"


def test_millimetres_use_each_axis_own_spacing(sample, job, tmp_path):
    tifffile.imwrite(tmp_path / "in/0a1b.tiff", sample.pixels, resolution=(42000, 38000), resolutionunit="centimeter")
    succeed(*job, program=PROCESS)
    points = read_output(tmp_path / "out/mitotic-figures.json")
    # Stretched like this, the weakest drawn figure scores at the threshold.
    assert matches(sample.mitoses * (10 / 42000, 10 / 38000), xy(points), 0.0025) in {(5, 0, 0), (4, 0, 1)}
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["mitotic-figures.json"]


@pytest.mark.parametrize("year", [2021, 2022, 2025])
def test_only_later_years_list_rejected_candidates(year, frames, mitosis_detector, job, tmp_path):
    folder = tmp_path / ("in" if year == 2021 else "in/images/histopathology-roi-cropout")
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.hstack([frame[:, :1600] for frame in frames[:3]])
    tifffile.imwrite(folder / "0a1b.tif", pixels, resolution=(44000, 44000), resolutionunit="centimeter")
    if year == 2025:
        (tmp_path / "in/inputs.json").write_text(
            '[{"interface": {"slug": "histopathology-region-of-interest-cropout"}}]'
        )
    succeed(*job, program=PROCESS)
    result = mitosis_detector.detect(folder / "0a1b.tif")
    rejected = len(result.candidates) - result.count
    assert rejected
    names = [point["name"] for point in read_output(tmp_path / "out/mitotic-figures.json")]
    assert names == ["mitotic figure"] * result.count + ["non-mitotic figure"] * (0 if year == 2021 else rejected)


@pytest.mark.parametrize(("name", "spacing"), [("a.mha", 1), ("none.tif", 1), ("72.tif", 25.4 / 72)])
def test_a_placeholder_size_is_replaced_for_the_model_but_kept_for_the_output(name, spacing, sample, job, tmp_path):
    if name == "a.mha":
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(sample.pixels, isVector=True), tmp_path / "in" / name, True)
    else:
        tifffile.imwrite(
            tmp_path / "in" / name, sample.pixels, resolution=(72, 72), resolutionunit=1 if spacing == 1 else 2
        )
    assert "assuming 0.25" in succeed(*job, program=PROCESS)
    assert matches(sample.mitoses, xy(read_output(tmp_path / "out/mitotic-figures.json")) / spacing, 10) == (5, 0, 0)


def test_several_images_get_a_folder_each_and_a_blank_one_an_empty_list(sample, job, tmp_path):
    sample.save(tmp_path / "in/a.tif")
    sample.save(tmp_path / "in/a.tiff")
    tifffile.imwrite(tmp_path / "in/blank.tif", np.full((64, 64, 3), 255, np.uint8))
    succeed(*job, program=PROCESS)
    assert [len(read_output(path)) for path in sorted(tmp_path.glob("out/*/mitotic-figures.json"))] == [5, 5, 0]


def test_the_task_comes_from_the_environment(sample, job, tmp_path):
    sample.save(tmp_path / "in/a.tif")
    succeed(*job, program=PROCESS, env=os.environ | {"METAPHASE_TASK": "nuclei"})
    assert matches(sample.nuclei * 0.00025, xy(read_output(tmp_path / "out/nuclei.json")), 0.005)[0] > 0.97 * len(
        sample.nuclei
    )


def test_a_failure_is_one_line_and_writes_nothing(job, tmp_path):
    assert "no file in this folder is a TIFF" in refusal(*job, program=PROCESS)
    (tmp_path / "in/a.tif").touch()
    assert "a.tif: cannot be read: the file is empty" in refusal(*job, program=PROCESS)
    assert not (tmp_path / "out").exists()


def test_running_out_of_memory_is_one_line(job, tmp_path):
    def small_machine():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    tifffile.imwrite(tmp_path / "in/a.tif", shape=(25000, 25000, 3), dtype=np.uint8)
    assert "a.tif: cannot be decoded: out of memory" in refusal(*job, program=PROCESS, preexec_fn=small_machine)


def test_an_uploaded_bundle_replaces_the_shipped_one(sample, job, tmp_path):
    sample.save(tmp_path / "in/a.tif")
    description = shutil.copytree(SHIPPED / "mitosis", tmp_path / "model/mine") / "bundle.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"name": "strict", "threshold": 1}))
    options = *job, "--model-folder", tmp_path / "model", "--output-name", "points.json"
    assert "the model strict" in succeed(*options, program=PROCESS)
    assert read_output(tmp_path / "out/points.json") == []
    description.unlink()
    assert "must hold one bundle" in refusal(*options, program=PROCESS)


def test_the_invoke_api_serves_job_after_job(sample, job, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def status(method, path):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection, suppress(ConnectionRefusedError):
            connection.request(method, path)
            return connection.getresponse().status

    server = subprocess.Popen(
        [*PROCESS, *job, "--api", "invoke", "--port", str(port)], stderr=subprocess.PIPE, text=True
    )
    try:
        assert any(time.sleep(0.1) or status("GET", "/health") == 200 for _ in range(300))
        for pixels, count in ((sample.pixels, 5), (np.full((99, 99, 3), 240, np.uint8), 0), (sample.pixels, 5)):
            tifffile.imwrite(tmp_path / "in/a.tif", pixels)
            assert status("POST", "/invoke") == 201
            assert len(read_output(tmp_path / "out/mitotic-figures.json")) == count
            shutil.rmtree(tmp_path / "out")
        (tmp_path / "in/a.tif").write_bytes(b"")
        assert (status("POST", "/invoke"), status("GET", "/health")) == (500, 200)
    finally:
        server.terminate()
    (line,) = server.communicate(timeout=30)[1].splitlines()
    assert "a.tif: cannot be read" in line
