import csv
import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from distributed import Client, LocalCluster

from metaphase.bundles.bundle import SHIPPED
from metaphase.synthetic import draw_sample
from support import COMMAND, refusal, run, succeed, summary


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    for seed in range(8):
        draw_sample(700, 600, mitoses=1 + seed % 4, seed=seed).save(folder / f"{seed}.tif")
    return folder


def rows(out):
    with (out / "cohort.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def files(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_rerun_redoes_only_what_changed_and_keeps_reviews(sample, tmp_path):
    inputs, out, bundle = tmp_path / "in", tmp_path / "out", shutil.copytree(SHIPPED / "mitosis", tmp_path / "bundle")
    inputs.mkdir()
    for name in "abc":
        sample.save(inputs / f"{name}.tif")

    def redone(*options):
        lines = succeed("mitosis", inputs, "--out", out, "--model", bundle, *options).splitlines()
        return "".join(sorted(line[-1] for line in lines if "already done" not in line))

    assert redone() == "abc"
    (out / "a/a.review.json").write_text("mine")
    assert redone() == ""
    draw_sample(900, 700, mitoses=2).save(inputs / "a.tif")
    (out / "b/report.html").unlink()
    assert redone() == "ab"
    assert [(row["file"], row["hotspot_count"]) for row in rows(out)] == [
        ("a.tif", "2"),
        ("b.tif", "5"),
        ("c.tif", "5"),
    ]
    assert redone("--nottingham") == "abc"
    described = bundle / "bundle.json"
    described.write_text(json.dumps(json.loads(described.read_text()) | {"threshold": 0.345}))
    assert redone("--nottingham") == "abc"
    assert (out / "a/a.review.json").read_text() == "mine"

    (inputs / "c.tif").write_text("damaged")
    assert "c.tif" in refusal("mitosis", inputs, "--out", out, "--model", bundle, "--nottingham")
    assert [(row["status"], row["count"]) for row in rows(out)] == [("done", "2"), ("done", "5"), ("failed", "")]


def test_images_side_by_side_give_the_files_that_they_give_one_by_one(slides, tmp_path):
    inputs = shutil.copytree(slides, tmp_path / "in")
    draw_sample(2100, 2100, mitoses=3).save(inputs / "3-large.tif")
    (inputs / "5.tif").write_text("damaged")
    for threads in "13":
        environment = os.environ | {"METAPHASE_THREADS": threads}
        assert "5.tif" in refusal("mitosis", inputs, "--out", tmp_path / threads, env=environment)
    assert len(rows(tmp_path / "3")) == 9
    assert files(tmp_path / "1") == files(tmp_path / "3")


def test_names_stay_text_in_the_table_and_the_page(sample, tmp_path):
    for name in ("=1+1", "<img src=x onerror=alert(1)>"):
        sample.save(tmp_path / f"{name}.tif")
    succeed("nuclei", tmp_path, "--out", tmp_path / "out")
    assert (rows(tmp_path / "out")[1]["file"], rows(tmp_path / "out")[1]["folder"]) == ("'=1+1.tif", "'=1+1")
    assert "<img" not in (tmp_path / "out/index.html").read_text()


def test_a_users_own_cohort_table_is_not_overwritten(sample_file, tmp_path):
    (tmp_path / "cohort.csv").write_text("file\nsample.tif\n")
    assert "so it is kept" in refusal("nuclei", tmp_path / "cohort.csv", "--out", tmp_path)
    assert (tmp_path / "cohort.csv").read_text() == "file\nsample.tif\n"


def test_each_image_gets_its_own_region(slides, tmp_path):
    square = {"type": "Polygon", "coordinates": [[[0, 0], [320, 0], [320, 320], [0, 320], [0, 0]]]}
    (tmp_path / "0.geojson").write_text(json.dumps(square))
    inputs = "nuclei", slides / "0.tif", slides / "1.tif", "--out", tmp_path / "out", "--region"
    assert "belong to one image" in refusal(*inputs, tmp_path / "0.geojson")
    assert "1.tif" in refusal(*inputs, tmp_path)
    assert summary(tmp_path / "out/0")["tissue_area_mm2"] == pytest.approx(0.08**2)


def test_a_killed_run_keeps_what_it_finished(slides, tmp_path):
    with subprocess.Popen([COMMAND, "mitosis", slides, "--out", tmp_path / "out"], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()
    assert all(len(list(folder.iterdir())) == 6 for folder in (tmp_path / "out").glob("[!.]*/"))
    assert 1 <= succeed("mitosis", slides, "--out", tmp_path / "out").count("already done") < 8
    succeed("mitosis", slides, "--out", tmp_path / "unbroken")
    assert files(tmp_path / "out") == files(tmp_path / "unbroken")


def test_a_cluster_that_loses_a_worker_gives_the_same_results(slides, tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=100) as cluster, Client(cluster) as client:
        workers = client.run(os.getpid)
        command = [COMMAND, "mitosis", slides, "--out", tmp_path / "cluster", "--scheduler", cluster.scheduler_address]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            deadline = time.monotonic() + 30
            while not (busy := [worker for worker, tasks in client.processing().items() if tasks]):
                assert time.monotonic() < deadline
            os.kill(workers[busy[0]], signal.SIGKILL)
            assert (len(child.stdout.readlines()), child.wait()) == (7, 0)
    succeed("mitosis", slides, "--out", tmp_path / "alone")
    assert files(tmp_path / "cluster") == files(tmp_path / "alone")


def test_an_address_that_is_no_scheduler_is_named(sample_file, tmp_path):
    done = run("mitosis", sample_file, "--out", tmp_path, "--scheduler", "nonsense://127.0.0.1")
    assert (done.returncode, "no dask scheduler answers" in done.stderr) == (1, True)
