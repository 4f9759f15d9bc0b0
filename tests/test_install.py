"""A base install, from a wheel and from a git URL, does the main job outside the checkout."""

import subprocess
import sys

import pytest

from support import REPOSITORY, run, succeed, summary


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_finds_mitoses_and_nuclei(origin, environment, sample_file, tmp_path):
    target = f"git+{REPOSITORY.as_uri()}"
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, REPOSITORY], check=True)
        (target,) = tmp_path.glob("*.whl")
    subprocess.run([environment / "pip", "uninstall", "--yes", "metaphase"], check=True)
    subprocess.run([environment / "pip", "install", "--quiet", target], check=True)

    for task in ("mitosis", "nuclei"):
        succeed(task, sample_file, "--out", task, program=[environment / "metaphase"], cwd=tmp_path)
    assert summary(tmp_path / "mitosis/sample")["count"] == 5
    assert summary(tmp_path / "nuclei/sample")["count"] > 100
    training = run("train", "mitosis", "--data", ".", "--out", "x", program=[environment / "metaphase"], cwd=tmp_path)
    assert "`train` extra" in training.stderr
