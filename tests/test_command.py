import json
import os
import pty
import resource
import shutil
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import SimpleITK

from metaphase.bundles.bundle import SHIPPED
from metaphase.bundles.runners import cuda_is_usable
from metaphase.parallel import thread_count
from support import COMMAND, joint_score, refusal, run, succeed, summary


def test_the_files_agree_with_each_other(sample_file, mitosis_detector, tmp_path):
    succeed("mitosis", sample_file, "--out", tmp_path / "out")
    folder = tmp_path / "out/sample"
    detections, candidates = (
        np.genfromtxt(folder / name, delimiter=",", names=True) for name in ("detections.csv", "candidates.csv")
    )
    found, features = summary(folder), json.loads((folder / "detections.geojson").read_text())["features"]
    assert (found["count"], found["mpp"], found["model"]) == (5, 0.25, "mitosis")
    assert found["version"] == succeed("--version").strip()
    assert found["tissue_area_mm2"] == pytest.approx(900 * 700 * 0.25**2 / 1e6)
    np.testing.assert_array_equal(detections, candidates[candidates["score"] >= found["threshold"]])
    calibration = mitosis_detector.bundle.description.calibration
    assert candidates["score"] == pytest.approx(calibration.apply(joint_score(candidates)), abs=2e-3)
    assert [feature["geometry"]["coordinates"] for feature in features] == [[x, y] for x, y, *_ in detections]


def test_each_bad_file_gets_one_line_and_the_rest_go_on(sample, sample_file, tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.jpg").write_text("not an image")
    (tmp_path / "cut.tif").write_bytes(sample_file.read_bytes()[:90000])
    (tmp_path / "._sample.tif").write_text("macOS metadata")
    PIL.Image.fromarray(sample.pixels).save(tmp_path / "unsized.png")
    image = SimpleITK.GetImageFromArray(sample.pixels, isVector=True)
    image.SetSpacing((0.00025, 0.00025))
    SimpleITK.WriteImage(image, tmp_path / "short.mha")
    os.truncate(tmp_path / "short.mha", 90000)

    done = run("mitosis", tmp_path, tmp_path / "absent.tif", "--out", tmp_path / "out")
    causes = {
        "cut.tif": "truncated",
        "empty.png": "empty",
        "short.mha": "truncated",
        "text.jpg": "not a TIFF",
        "unsized.png": "--mpp",
        "absent.tif": "No such file",
    }
    assert done.returncode == 1
    for line, (name, cause) in zip(done.stderr.splitlines(), causes.items(), strict=True):
        assert cause in line.split(name)[1]
    assert [path.name for path in (tmp_path / "out").glob("*/")] == ["sample"]


def test_one_stem_never_overwrites_another_and_a_rerun_replaces_only_its_own(sample, tmp_path):
    first, second, out = tmp_path / "ä 標本/x.tif", tmp_path / "b/x.tif", tmp_path / "out"
    for path in (first, second):
        path.parent.mkdir()
        sample.save(path)
    succeed("mitosis", first, "--out", out)
    (out / "x/notes.txt").write_text("mine")
    succeed("mitosis", second, first, first, "--out", out)
    succeed("nuclei", first, "--out", out)
    owners = [(summary(folder)["source"], summary(folder)["task"]) for folder in out.glob("*/")]
    assert sorted(owners) == sorted([(str(first), "mitosis"), (str(second), "mitosis"), (str(first), "nuclei")])
    assert (out / "x/notes.txt").read_text() == "mine"


def test_a_failed_write_leaves_the_old_result_whole_and_no_new_one(sample_file, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))

    succeed("mitosis", sample_file, "--out", tmp_path / "old")
    before = {path: path.read_bytes() for path in (tmp_path / "old/sample").iterdir()}
    for out in ("old", "new"):
        assert "sample.tif: no result" in refusal(
            "mitosis", sample_file, "--out", tmp_path / out, "--mpp", 0.27, preexec_fn=small_disk
        )
    assert {path: path.read_bytes() for path in (tmp_path / "old/sample").iterdir()} == before
    assert not list((tmp_path / "new").iterdir())


def test_a_table_gives_sizes_and_splits(sample_file, tmp_path):
    table = tmp_path / "images.csv"
    table.write_text("File;MPP;Split\nsample.tif;0,26;Val\nabsent.tif;0,26;train\n")
    succeed("mitosis", table, "--split", "val", "--out", tmp_path / "out")
    assert summary(tmp_path / "out/sample")["mpp"] == 0.26
    assert "its splits: train, val" in refusal("mitosis", table, "--split", "test", "--out", tmp_path / "out")
    assert "--split picks rows" in refusal("mitosis", sample_file, "--split", "val", "--out", tmp_path / "out")


def test_bundle_faults_are_named(sample_file, tmp_path):
    def fault(model):
        return refusal("mitosis", sample_file, "--out", tmp_path / "out", "--model", model, "--device", "cpu")

    bundle = shutil.copytree(SHIPPED / "mitosis", tmp_path / "bundle")
    assert "shipped model (mitosis, nuclei)" in fault("mitoses")
    assert "for nuclei, not for mitosis" in fault("nuclei")
    os.truncate(bundle / "verify.safetensors", 1000)
    assert "verify.onnx: cannot be loaded" in fault(bundle)
    (bundle / "bundle.json").write_text('{"format_version": 99}')
    assert "needs a newer metaphase" in fault(bundle)


@pytest.mark.skipif(cuda_is_usable(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused(sample_file, tmp_path):
    assert "needs an NVIDIA GPU" in refusal("mitosis", sample_file, "--out", tmp_path, "--device", "cuda")


def test_the_cpu_path_imports_no_torch_and_switches_telemetry_off_first(sample_file):
    script = f"""
import os, sys
seen = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime" and seen.append(os.getenv("ORT_DISABLE_TELEMETRY")))
import metaphase
metaphase.detect_mitoses({str(sample_file)!r}, device="cpu")
print(seen, "torch" in sys.modules)
"""  # noqa: E501
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert succeed("-c", script, program=[sys.executable], env=environment).strip() == "['1'] False"


def test_a_terminal_shows_progress(sample, sample_file, tmp_path):
    sample.save(tmp_path / "second.tif")
    screen, terminal = pty.openpty()
    child = subprocess.Popen(
        [COMMAND, "mitosis", tmp_path, "--out", tmp_path], stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    assert child.wait(60) == 0
    assert b"Images" in os.read(screen, 65536)


@pytest.mark.parametrize(
    "files",
    [
        {"sys/fs/cgroup/cpu.max": "50000 100000"},
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/cpu.max": "100000 100000",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000",
        },
        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"},
    ],
)
def test_threads_follow_the_cpu_quota(files, tmp_path, monkeypatch):
    monkeypatch.delenv("METAPHASE_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)))
    assert thread_count(tmp_path) == 12
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert thread_count(tmp_path) == 1
    monkeypatch.setenv("METAPHASE_THREADS", "5")
    assert thread_count(tmp_path) == 5
