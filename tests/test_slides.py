import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import poisson

import metaphase
from metaphase import ImageError, TableError
from metaphase.annotations.sets import open_set
from metaphase.images import tiff
from metaphase.images.finding import find_images
from metaphase.images.image import Image, Level, Raster
from metaphase.images.reader import open_image
from metaphase.images.resample import Resampled
from metaphase.mitosis.grading import describe_count
from metaphase.mitosis.hotspot import Hotspot, fullest_window
from metaphase.nuclei import fluorescence as fluorescence_module
from metaphase_training.data.sets import load_splits
from support import matches, refusal, succeed, summary

PER_CM = {"resolution": (40000, 40000), "resolutionunit": "centimeter"}
OFFSET = (2000, 1200)


def polygon(left, top, right, bottom, name=None):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    named = {"classification": {"name": name}} if name else {}
    return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": named}


def write_pyramid(path, pixels, shrinks, spoil_full=False, **options):
    with tifffile.TiffWriter(path) as file:
        for shrink in (1, *shrinks):
            level = cv2.resize(pixels, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
            level = level * 0 if spoil_full and shrink == 1 else level
            file.write(level, tile=(128, 128), subfiletype=int(shrink > 1), metadata=None, **PER_CM, **options)


@pytest.fixture
def streaming(monkeypatch):
    monkeypatch.setattr(tiff, "STREAM_ABOVE_PIXELS", 100)


@pytest.fixture
def leica(sample, tmp_path):
    """A slide of which only a part was scanned, at `OFFSET`."""
    height, width = sample.pixels.shape[:2]
    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="1000000" sizeY="750000"><image>
    <pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{width * 250}" sizeY="{height * 250}" offsetX="{OFFSET[0] * 250}" offsetY="{OFFSET[1] * 250}"/>
    <scanSettings><objectiveSettings><objective>40</objective></objectiveSettings><illuminationSettings>
    <numericalAperture>0.7</numericalAperture><illuminationSource>brightfield</illuminationSource>
    </illuminationSettings></scanSettings></image></collection></scn>"""
    path = tmp_path / "slide.scn"
    tifffile.imwrite(
        path, sample.pixels, tile=(128, 128), description=description, metadata=None, bigtiff=True, **PER_CM
    )
    return path


def test_exports_land_where_qupath_and_asap_count_from(leica, sample, tmp_path):
    succeed("mitosis", leica, "--out", tmp_path / "out")
    folder = tmp_path / "out/slide"
    table = np.loadtxt(folder / "detections.csv", delimiter=",", skiprows=1)[:, :2]
    qupath = [f["geometry"]["coordinates"] for f in json.loads((folder / "detections.geojson").read_text())["features"]]
    asap = [
        [float(c.get("X")), float(c.get("Y"))] for c in ElementTree.parse(folder / "detections.xml").iter("Coordinate")
    ]
    assert matches(sample.mitoses + OFFSET, table, 15) == (5, 0, 0)
    np.testing.assert_allclose(qupath, table - OFFSET, atol=0.011)
    np.testing.assert_array_equal(asap, table)
    assert summary(folder)["tissue_area_mm2"] == pytest.approx(900 * 700 * 0.25**2 / 1e6, rel=0.1)
    for name in ("detections.geojson", "detections.xml"):  # and they read back to the same place
        copy = (folder / name).rename(leica.with_suffix((folder / name).suffix))
        np.testing.assert_allclose(open_set(copy).labels[leica].of("mitosis"), table, atol=0.011)


def test_qupaths_outlines_count_from_the_bounds_too(leica, sample, mitosis_detector, tmp_path):
    (tmp_path / "half.geojson").write_text(json.dumps(polygon(0, 0, 640, 700)))
    found = mitosis_detector.detect(leica, region=tmp_path / "half.geojson")
    assert 0 < found.count < 5
    assert matches(sample.mitoses[sample.mitoses[:, 0] < 640] + OFFSET, found.points, 15)[1:] == (0, 0)


@pytest.mark.parametrize("form", ["qupath", "asap"])
def test_a_region_limits_points_and_area(form, sample, either_detector, tmp_path):
    path = tmp_path / ("region.geojson" if form == "qupath" else "region.xml")
    corners = "".join(
        f'<Coordinate Order="{order}" X="{x},0" Y="{y}"/>'
        for order, x, y in [(2, 640, 700), (0, 0, 0), (1, 640, 0), (3, 0, 700)]
    )
    asap = f'<ASAP_Annotations><Annotation Type="Polygon"><Coordinates>{corners}</Coordinates></Annotation></ASAP_Annotations>'  # noqa: E501
    path.write_text(
        asap if form == "asap" else json.dumps([polygon(0, 0, 900, 700), polygon(640, 0, 900, 700, "Ignore*")])
    )
    whole, part = (either_detector.detect(sample.pixels, 0.25, region=region) for region in (None, path))
    assert 0 < part.count < whole.count
    assert matches(whole.points[whole.points[:, 0] <= 640], part.points, 4)[1:] == (0, 0)
    assert part.tissue_area_mm2 == pytest.approx(640 * 700 * 0.25**2 / 1e6, rel=0.04)


@pytest.mark.parametrize(
    ("layer", "left_out"), [("", 'NegativeROA="1"'), ("", 'Text="Exclude: necrosis"'), ("Ignore", 'Text="apoptotic"')]
)
def test_imagescopes_ellipses_are_areas(layer, left_out, sample, mitosis_detector, tmp_path):
    (tmp_path / "region.xml").write_text(
        '<Annotations><Annotation><Region Type="2"><Vertex X="850" Y="50"/><Vertex X="50" Y="650"/></Region>'
        f'</Annotation><Annotation Name="{layer}">'
        f'<Region Type="2" {left_out}><Vertex X="250" Y="200"/><Vertex X="650" Y="500"/></Region>'
        "</Annotation></Annotations>"
    )
    found = mitosis_detector.detect(sample.pixels, 0.25, region=tmp_path / "region.xml")
    assert found.tissue_area_mm2 == pytest.approx(np.pi * (400 * 300 - 200 * 150) * 0.25**2 / 1e6, rel=0.05)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (polygon(5000, 0, 6000, 99), "lie outside"),
        ({"type": "Point", "coordinates": [1, 1]}, "no area"),
        (3, "not QuPath"),
    ],
)
def test_a_region_that_would_give_a_count_of_0_is_refused(content, cause, sample, mitosis_detector, tmp_path):
    (tmp_path / "region.geojson").write_text(json.dumps(content))
    with pytest.raises(TableError, match=f"region.geojson.*{cause}"):
        mitosis_detector.detect(sample.pixels, 0.25, region=tmp_path / "region.geojson")


def test_the_cheapest_level_that_serves_is_read(streaming, resting, tmp_path):
    write_pyramid(tmp_path / "slide.tif", resting.pixels, (2, 4), spoil_full=True)
    assert matches(resting.nuclei, metaphase.detect_nuclei(tmp_path / "slide.tif", stain="he").points, 12)[2] <= 3
    assert Resampled(open_image(tmp_path / "slide.tif"), 0.4).read(0, 0, 9, 9).max() == 0


def test_a_pyramid_among_glass_gives_the_flat_images_figures(streaming, sample, mitosis_detector, tmp_path):
    padded = np.pad(sample.pixels, ((2300, 1096), (2500, 2744), (0, 0)), constant_values=244)
    write_pyramid(tmp_path / "slide.tif", padded, (4, 16), compression="jpeg")
    found = mitosis_detector.detect(tmp_path / "slide.tif")
    assert matches(sample.mitoses + (2500, 2300), found.points, 15) == (5, 0, 0)
    assert found.tissue_area_mm2 == pytest.approx(900 * 700 * 0.25**2 / 1e6, rel=0.1)


def test_a_pyramids_lossy_levels_lower_no_score(sample, mitosis_detector):
    halved = cv2.resize(sample.pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    lossy = Level(Raster(cv2.imdecode(cv2.imencode(".jpg", halved, [cv2.IMWRITE_JPEG_QUALITY, 30])[1], 1)), (2, 2))
    flat, slide = (
        mitosis_detector.detect(Image("slide", Raster(sample.pixels, levels=levels), (0.25, 0.25))).table
        for levels in ((), (lossy,))
    )
    np.testing.assert_allclose(np.sort(slide["detector_score"]), np.sort(flat["detector_score"]), atol=0.015)


def test_training_reads_a_small_slide_at_full_resolution_too(streaming, sample, tmp_path):
    write_pyramid(tmp_path / "slide.tif", sample.pixels, (2,), compression="jpeg")
    (tmp_path / "slide.csv").write_text("x,y\n50,50\n")
    (example,) = load_splits(tmp_path, [], "mitosis").train
    flat = open_image(tifffile.imread(tmp_path / "slide.tif"), 0.25)
    np.testing.assert_array_equal(*(Resampled(image, 0.5).read_whole() for image in (example.open(), flat)))


def test_a_fluorescence_slide_is_judged_in_parts(
    streaming, resting, fluorescence, nuclei_detector, tmp_path, monkeypatch
):
    monkeypatch.setattr(fluorescence_module, "_PART_CELLS", 50)
    planes = np.stack([fluorescence[::-1], fluorescence])
    metadata = {"axes": "CYX", "Channel": {"Name": ["CD8", "DAPI"]}, "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
    with tifffile.TiffWriter(tmp_path / "slide.ome.tif") as file:
        file.write(planes, subifds=1, tile=(128, 128), photometric="minisblack", metadata=metadata)
        file.write(planes[:, ::2, ::2], subfiletype=1, tile=(128, 128), photometric="minisblack")
    _, false, missed = matches(resting.nuclei, nuclei_detector.detect(tmp_path / "slide.ome.tif").points, 12)
    assert false + missed <= 0.04 * len(resting.nuclei)


def test_real_slides(data, tmp_path):
    slides = data / "slides"
    succeed(
        "nuclei",
        slides / "CMU-1-Small-Region.svs",
        slides / "test3-TRITC.ndpi",
        slides / "boxes-dicom",
        "--out",
        tmp_path,
    )
    aperio, hamamatsu = summary(tmp_path / "CMU-1-Small-Region"), summary(tmp_path / "test3-TRITC")
    assert (aperio["mpp"], aperio["stain"], aperio["count"] > 500) == (0.499, "he", True)
    assert (round(hamamatsu["mpp"], 3), hamamatsu["stain"]) == (0.228, "fluorescence")
    assert len(find_images(slides / "boxes-dicom")) == 1
    assert "it is fluorescence" in refusal("mitosis", slides / "test3-TRITC.ndpi", "--out", tmp_path / "other")
    assert "--mpp" in refusal("mitosis", slides / "boxes.tiff", "--out", tmp_path / "other")


def test_streamed_aperio_tiles_equal_openslides(data, streaming):
    import openslide

    path = data / "slides/CMU-1-Small-Region.svs"
    expected = np.asarray(openslide.OpenSlide(path).read_region((1000, 2500), 0, (1220, 467)))[..., :3]
    assert np.abs(open_image(path).read_rgb(1000, 2500, 9999, 9999) - expected.astype(int)).max() <= 2


@pytest.mark.parametrize("colours", [(0, 0, 1), (1, 0.2, 1), (1, 1, 1), None])
def test_fluorescence_is_refused_for_mitoses(colours, fluorescence, mitosis_detector):
    plane = (fluorescence >> 4).astype(np.uint8)
    with pytest.raises(ImageError, match="H&E in colour is needed"):
        mitosis_detector.detect((plane[..., None] * colours).astype(np.uint8) if colours else plane, 0.25)


def test_an_area_beyond_any_slide_is_refused_from_the_header(tmp_path):
    tifffile.imwrite(tmp_path / "vast.tif", iter([b""] * 900), shape=(122880,) * 2, dtype="uint8", tile=(4096, 4096))
    with pytest.raises(ImageError, match="vast.tif.*over the limit of 6,000"):
        open_image(tmp_path / "vast.tif", 0.9)


@given(st.integers(0, 999), st.integers(0, 60))
def test_the_fullest_window_is_found_exactly(seed, count):
    xy = np.random.default_rng(seed).integers(0, 25, (count, 2)).astype(float)
    size = np.array([8.0, 6.0])
    best = max(((xy >= (x, y)) & (xy <= (x, y) + size)).all(axis=1).sum() for x in range(25) for y in range(25))
    inside = fullest_window(xy, size)
    assert len(inside) == best
    assert not count or (np.ptp(inside, axis=0) <= size).all()


def test_the_hotspot_holds_its_count_and_measures_its_tissue(sample):
    for area, tissue in ((0.012, 0.012), (2.37, 900 * 700 * 0.25**2 / 1e6)):
        result = metaphase.detect_mitoses(sample.pixels, 0.25, hotspot_area=area, nottingham=True, per_nuclei=True)
        spot = result.summary["hotspot"]
        centre, size = np.array([[spot["x_px"], spot["y_px"]], [spot["width_px"], spot["height_px"]]])
        assert (size.prod() * 0.25**2 / 1e6, size[0] / size[1]) == pytest.approx((area, 4 / 3), rel=1e-4)
        assert spot["count"] == (np.abs(result.points - centre) <= size / 2).all(axis=1).sum() > 1
        assert spot["tissue_area_mm2"] == pytest.approx(tissue, rel=0.01)
        assert spot["nuclei"] == pytest.approx((np.abs(sample.nuclei - centre) <= size / 2).all(axis=1).sum(), rel=0.12)
    assert spot["nottingham"]["score"] is None
    assert "too little tissue" in spot["nottingham"]["reason"]


@pytest.mark.parametrize(
    ("count", "score", "spans"),
    [
        (0, 1, False),
        (5000, 3, False),
        (7, 1, True),
        (8, 2, True),
        (14, 2, True),
        (15, 3, True),
        (30, 3, False),
    ],
)
def test_nottingham_bands_and_the_exact_interval(count, score, spans):
    found = describe_count(count, Hotspot(np.zeros(2), np.ones(2), 2, count, 2), True, None)
    low, high = np.multiply(found["count_per_mm2_interval"], 2)
    assert (found["nottingham"]["score"], found["nottingham"]["spans_cut_off"]) == (score, spans)
    assert poisson.cdf(count, high) == pytest.approx(0.025, abs=5e-4)
    assert low == 0 if not count else poisson.sf(count - 1, low) == pytest.approx(0.025, abs=5e-4)


def test_the_interval_of_a_single_figure():
    """In 0.01 mm², so that rounding does not hide its small lower bound."""
    found = describe_count(1, Hotspot(np.zeros(2), np.ones(2), 2, 1, 0.01), False, None)
    assert found["count_per_mm2_interval"] == [2.53, 557.16]
