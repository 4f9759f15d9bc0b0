import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from metaphase import TableError
from metaphase.annotations.dataset import read_image_list
from metaphase.evaluation.metrics import count_greedy_matches, count_optimal_matches
from support import refusal, succeed


@pytest.fixture
def scored(tmp_path):
    """At 0.5 µm/px. Image a: a hit at exactly 7.5 µm, a duplicate, and a look-alike. b: a miss just out of reach."""
    (tmp_path / "images.csv").write_text(
        "file,case,split,mpp,domain\na.png,1,val,0.5,x\nb.png,2,val,0.5,y\nc.png,3,val,0.5,y\nd.png,4,train,0.5,y\n"
    )
    (tmp_path / "points.csv").write_text(
        "file,x,y,label\na.png,100,100,mitosis\na.png,300,100,lookalike\nb.png,50,50,mitosis\nb.png,200,200,mitosis\n"
    )
    found = {"a": "115,100,0.9\n100,115,0.6\n300,100,0.8\n", "b": "50,65.1,0.5\n200,200,0.7\n", "c": ""}
    for stem, rows in found.items():
        (tmp_path / "out" / stem).mkdir(parents=True)
        (tmp_path / "out" / stem / "detections.csv").write_text("x_px,y_px,score\n" + rows)
    return tmp_path


@pytest.mark.parametrize("truth", [".", "images.csv", "points.csv"])
def test_figures_worked_out_by_hand(truth, scored):
    figures = json.loads(succeed("evaluate", scored / "out", scored / truth, "--split", "val", "--json"))
    pooled = figures["pooled"]
    assert [pooled[name] for name in ("true_positives", "false_positives", "false_negatives")] == [2, 3, 1]
    assert [pooled[name] for name in ("precision", "recall", "f1")] == pytest.approx([0.4, 2 / 3, 0.5])
    assert pooled["ap"] == pytest.approx((34 + 33 * 2 / 3) / 101)
    assert pooled["intervals"]["recall"] == [0.5, 1]
    assert (figures["domains"]["x"]["recall"], figures["domains"]["x"]["intervals"]) == (1, None)
    assert figures["domains"]["y"]["recall"] == 0.5


def test_the_table_shows_each_domain(scored):
    lines = succeed("evaluate", scored / "out", scored, "--split", "val").splitlines()
    assert [line.split()[:6] for line in lines[1:4]] == [
        ["pooled", "3", "3", "2", "3", "1"],
        ["x", "1", "1", "1", "2", "0"],
        ["y", "2", "2", "1", "1", "1"],
    ]


def test_a_missing_result_is_not_passed_over(scored):
    assert "no result for 1 of 4 listed images, such as d.png" in refusal("evaluate", scored / "out", scored)


@pytest.mark.parametrize(
    ("row", "cause"), [("e.png,1,1,mitosis", "not in the list"), ("a.png,1,1,mitosys", "not one of")]
)
def test_a_point_that_would_be_lost_is_refused(row, cause, scored):
    (scored / "points.csv").write_text(f"file,x,y,label\n{row}\n")
    line = refusal("evaluate", scored / "out", scored, "--split", "val")
    assert "points.csv, line 2" in line
    assert cause in line


def test_nuclei_are_matched_optimally_within_5_um(scored):
    (scored / "points.csv").write_text("file,x,y,label\nc.png,10,0,nucleus\nc.png,20,0,nucleus\nc.png,90,0,nucleus\n")
    (scored / "images.csv").write_text("file,mpp\nc.png,0.5\n")
    (scored / "out/c/detections.csv").write_text("x_px,y_px,score\n11,0,1\n1,0,1\n101,0,1\n")
    figures = json.loads(succeed("evaluate", scored / "out", scored, "--json"))
    assert (figures["task"], figures["pooled"]["true_positives"]) == ("nuclei", 2)


def test_midogs_matching_is_greedy():
    assert count_greedy_matches(np.array([[5.0, 0], [12, 0]]), np.array([[6.0, 0], [0, 0]])).tolist() == [1, 1, 1]


@given(st.integers(0, 999), st.integers(0, 40), st.integers(0, 40))
def test_sparse_matching_counts_as_the_hungarian_method_does(seed, true_count, found_count):
    random = np.random.default_rng(seed)
    truth, found = random.uniform(0, 40, (true_count, 2)).round(), random.uniform(0, 40, (found_count, 2)).round()
    cost = np.where(cdist(truth, found) <= 5, cdist(truth, found), 1e6)
    pairs = np.count_nonzero(cost[linear_sum_assignment(cost)] < 1e6)
    assert count_optimal_matches(truth, found).tolist() == [pairs, found_count - pairs, true_count - pairs]


def test_a_million_points_are_matched():
    random = np.random.default_rng(0)
    truth = random.uniform(0, 12000, (1_000_000, 2))
    assert count_optimal_matches(truth, truth[1000:] + random.uniform(-3, 3, (999_000, 2))).tolist() == [
        999_000,
        0,
        1000,
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,mpp\nsub/é.png,0.25\n", "utf-8"),
        (" File ; MPP \r\nsub\\é.png;0,25\r\n;\r\n", "utf-8-sig"),
        ("My study\n\nfile\tmpp\t\n\n./sub/é.png\t2.5E-01\t\n", "utf-8"),
        ('sep=,\r"mpp", "file"\r"0,25", "sub/é.png"', "utf-8"),
    ],
)
def test_tables_as_people_save_them(text, encoding, tmp_path):
    (tmp_path / "images.csv").write_bytes(text.encode(encoding))
    assert [(image.path, image.mpp) for image in read_image_list(tmp_path / "images.csv")] == [
        (tmp_path / "sub/é.png", 0.25)
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,mpp\na.png,0,25\n", "line 2: it has more cells"),
        ("file;mpp\na.png;1,250\n", "decimals or thousands"),
        ("file,mpp\na.png,nan\n", "not a plain number"),
        ("file,mpp\na.png,0.25\na.png,0.5\n", "also on line 2"),
        ("file\né.png\n", "save it as UTF-8"),
        ("name,mpp\na.png,0.25\n", "no header line names the columns file"),
    ],
)
def test_an_ambiguous_table_names_the_cause(text, cause, tmp_path):
    (tmp_path / "images.csv").write_text(text, encoding="cp1252")
    with pytest.raises(TableError, match=cause):
        read_image_list(tmp_path / "images.csv")
