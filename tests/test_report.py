"""The review page, in Chromium."""

import hashlib
import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import metaphase
from metaphase.annotations.sets import open_set
from support import succeed

NAME = "<img src=x onerror=alert(1)> <!--<script> é"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Offline. It fails the test on a script error, an alert, or a request for anything but a file."""
    context, faults = browser.new_context(offline=True, viewport={"width": 1400, "height": 1100}), []
    page = context.new_page()
    for event in ("pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request))
    yield page
    context.close()
    assert not faults


@pytest.fixture(scope="module")
def out(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    sample.save(folder / f"{NAME}.tif")
    succeed("mitosis", folder, "--out", folder / "out", "--nottingham")
    return folder / "out"


def double_click_at(page, x, y):
    box = page.locator("#field").bounding_box()
    scale = min(box["width"] / 900, box["height"] / 700)
    page.mouse.dblclick(
        box["x"] + box["width"] / 2 + (x - 450) * scale, box["y"] + box["height"] / 2 + (y - 350) * scale
    )


def exported(page, path):
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as(path)
    return path


def open_report(page, detector, image, content):
    """As a camera would, which saves every image under one name."""
    image.write_bytes(content)
    detector.detect(image).save(image.parent.parent / "out")
    page.goto((image.parent.parent / "out/report.html").as_uri())


@pytest.fixture
def snaps(sample, resting, tmp_path):
    """One path, and two files of one size."""
    (image := tmp_path / "camera/snap.tif").parent.mkdir()
    contents = []
    for drawn in (sample, resting):
        drawn.save(image)
        contents.append(image.read_bytes())
    return image, *contents


def test_decisions_change_the_count_survive_a_reload_and_become_labels(page, out, sample, tmp_path):
    page.goto((out / "index.html").as_uri())
    page.get_by_role("link", name=f"{NAME}.tif").click()
    expect(page.locator("h1")).to_have_text(f"{NAME}.tif")
    expect(page.locator("#notes")).to_contain_text("not limited to outlined tumour")
    expect(page.locator("#figures")).to_contain_text("too little tissue")
    expect(page.locator("#count")).to_have_text("5")
    for key in ("r", "R", "a", "ArrowLeft", "ArrowLeft", "u"):
        page.keyboard.press(key)
    expect(page.locator("#count")).to_have_text("4")
    expect(page.locator("#rate")).to_have_text(f"{4 / (900 * 700 * 0.25**2 / 1e6):.1f}")
    double_click_at(page, *sample.nuclei[20])
    page.reload()
    expect(page.locator("#count")).to_have_text("5")
    expect(page.locator(".card.rejected")).to_have_count(1)

    ((path, labels),) = open_set(exported(page, tmp_path / "slide.review.json")).labels.items()
    found = np.loadtxt(out / NAME / "detections.csv", delimiter=",", skiprows=1)[:, :2]
    assert path.stem == NAME
    np.testing.assert_array_equal(labels.of("lookalike"), found[:1])
    np.testing.assert_allclose(labels.of("mitosis"), [found[2], sample.nuclei[20]], atol=4)
    assert not metaphase.images.outlines.points_within(labels.outline, found[[1, 3, 4]]).any()

    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator(".card.rejected")).to_have_count(0)
    page.set_input_files("#file", tmp_path / "slide.review.json")
    expect(page.locator(".card.rejected, .card.accepted, .card.added")).to_have_count(3)


def test_a_searched_hotspot_is_labelled_whole_once_all_is_decided(page, out, tmp_path):
    page.goto((out / NAME / "report.html").as_uri())
    for _ in range(page.locator(".card").count()):
        page.keyboard.press("a")
    page.check("#searched")
    exported(page, tmp_path / "review.json")
    (labels,) = open_set(tmp_path).labels.values()
    assert labels.outline.area * 0.25**2 / 1e6 == pytest.approx(2)


def test_a_review_stays_with_its_image_when_another_takes_that_path(page, mitosis_detector, snaps, tmp_path):
    image, first, second = snaps
    open_report(page, mitosis_detector, image, first)
    page.keyboard.press("a")
    review = exported(page, tmp_path / "reviews/snap.review.json")
    open_report(page, mitosis_detector, image, second)
    expect(page.locator("#count")).to_have_text("0")
    page.evaluate("window.confirm = (question) => void (document.title = question); 0")
    page.set_input_files("#file", review)
    expect(page).to_have_title(re.compile("of another file"))
    expect(page.locator("#count")).to_have_text("0")

    with pytest.raises(metaphase.MetaphaseError, match="snap.tif is not the file that was reviewed"):
        open_set(review)
    review.with_name("snap.tif").write_bytes(first)
    assert list(open_set(review).labels) == [review.with_name("snap.tif")]
    open_report(page, mitosis_detector, image, first)
    expect(page.locator(".card.accepted")).to_have_count(1)


def test_decisions_of_format_1_open_from_a_file_and_from_the_browser(page, mitosis_detector, snaps, tmp_path):
    image, first, second = snaps
    kept = {"decisions": [{"x": 20, "y": 20, "label": "mitosis"}], "searched": None}
    key = hashlib.sha256(f"{str(image)!a} (900, 700)".encode()).hexdigest()
    open_report(page, mitosis_detector, image, first)
    page.evaluate("([key, text]) => localStorage.setItem(key, text)", [f"metaphase-review-{key}", json.dumps(kept)])
    for content, added in (first, 1), (first, 1), (second, 0):
        open_report(page, mitosis_detector, image, content)
        expect(page.locator(".card.added")).to_have_count(added)
    review = {"format": "metaphase-review", "format_version": 1, "source": str(image), "size_px": [900, 700]}
    (tmp_path / "review.json").write_text(json.dumps(review | kept | {"mpp": [0.25, 0.25], "undecided": []}))
    page.set_input_files("#file", tmp_path / "review.json")
    expect(page.locator(".card.added")).to_have_count(1)


def test_ten_thousand_figures_are_shown_a_page_at_a_time(page, sample, mitosis_detector, tmp_path):
    result = mitosis_detector.detect(sample.pixels, 0.25)
    first = result.report["candidates"][0] | {"picture": "data:,"}
    many = [first | {"x_px": 9.0 * (index % 100), "y_px": 7.0 * (index // 100)} for index in range(10_000)]
    replace(result, report=result.report | {"candidates": many}).save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    page.click("#next")
    page.keyboard.press("r")
    expect(page.locator("#page")).to_have_text("33–64 of 10,000")
    expect(page.locator("#count")).to_have_text("9,999")
    expect(page.locator(".card")).to_have_count(32)


def test_nuclei_are_drawn_over_their_tissue(page, resting, nuclei_detector, tmp_path):
    result = nuclei_detector.detect(resting.pixels, 0.25)
    result.save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#count")).to_have_text(str(result.count))
    page.wait_for_timeout(300)
    colour = page.evaluate(
        """([x, y]) => { const c = document.getElementById("field"), s = Math.min(c.width / 900, c.height / 700);
        return [...c.getContext("2d").getImageData(c.width / 2 + (x - 450) * s, c.height / 2 + (y - 350) * s, 1, 1).data] }""",  # noqa: E501
        result.points[0].tolist(),
    )
    assert colour == [0, 230, 118, 255]


def test_an_empty_result_has_a_page(page, either_detector, tmp_path):
    either_detector.detect(np.full((300, 300, 3), 245, np.uint8), 0.25).save(tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    page.keyboard.press("a")
    expect(page.locator("#count")).to_have_text("0")
    assert json.loads((tmp_path / "summary.json").read_text())["count_per_mm2"] is None
