import json
import shutil

import numpy as np
import pytest
from scipy.special import expit, logit

from metaphase.bundles.bundle import SHIPPED
from metaphase.bundles.description import Calibration
from metaphase_training.calibration import fit_calibration


def judged(slope, intercept, count):
    random = np.random.default_rng(count)
    scores = random.uniform(0.1, 0.9, count)
    return scores, random.random(count) < expit(slope * logit(scores) + intercept)


def test_the_fit_recovers_how_often_each_score_is_right():
    calibration = fit_calibration([[judged(2.5, -1, 5000), judged(2.5, -1, 9000)]])
    np.testing.assert_allclose(calibration.apply(np.array([0, 0.5, 0.75, 1])), [0, 0.269, 0.851, 1], atol=0.02)


def test_a_large_set_counts_no_more_than_a_small_one():
    calibration = fit_calibration([[judged(1, 1, 40000)], [judged(1, -1, 2000)]])
    assert calibration.apply(np.array(0.5)) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("hits", [[], [True] * 3, [False] * 3, [True, False, False], [False, False, True]])
def test_too_few_detections_keep_the_ranking(hits):
    calibration = fit_calibration([[(np.array([0.4, 0.6, 1.0][: len(hits)]), np.array(hits, bool))]])
    assert (np.diff(calibration.apply(np.linspace(0.3, 0.9, 7)).round(4)) > 0).all()


@pytest.mark.parametrize("version", [1, 2])
def test_a_bundle_from_before_calibration_gives_the_networks_own_scores(version, either_detector, sample, tmp_path):
    bundle = shutil.copytree(SHIPPED / either_detector.task, tmp_path / "bundle")
    stored = json.loads((bundle / "bundle.json").read_text()) | {"format_version": version}
    stored.pop("atypical_calibration", None)
    calibration, *_ = (Calibration(**part.pop("calibration")) for part in stored.get("stages", [stored]))
    (bundle / "bundle.json").write_text(json.dumps(stored))
    old = type(either_detector)(bundle, "cpu").detect(sample.pixels, 0.25).candidates["score"]
    new = either_detector.detect(sample.pixels, 0.25).candidates["score"]
    assert np.abs(old - new).max() > 0.02
    np.testing.assert_allclose(calibration.apply(old), new, atol=1e-3)
