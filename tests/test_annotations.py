"""The same two points, in every format that people have them in."""

import json

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaphase import TableError
from metaphase.annotations.masks import read_mask_centres
from metaphase.annotations.sets import open_set
from support import run, succeed

POINTS = [[30, 50], [200, 90]]


def square(x, y, reach=5):
    return [[x - reach, y - reach], [x + reach, y - reach], [x + reach, y + reach], [x - reach, y + reach]]


def feature(kind, coordinates, name=None):
    properties = {"classification": {"name": name}} if name else {}
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def corners(tag, points):
    return "".join(f'<{tag} Order="{order}" X="{x}" Y="{y}"/>' for order, (x, y) in enumerate(points))


def imagescope(*regions, layer=""):
    """Each region is its type, its text and its vertices."""
    drawn = (f'<Region Type="{kind}" Text="{text}">{corners("Vertex", xy)}</Region>' for kind, text, xy in regions)
    return f'<Annotations><Annotation Name="{layer}"><Regions>{"".join(drawn)}</Regions></Annotation></Annotations>'


def mask(*values):
    pixels = np.zeros((120, 300, *np.shape(values[0])), np.uint8)
    for (x, y), value in zip(POINTS, values, strict=True):
        pixels[y - 4 : y + 4, x - 4 : x + 4] = value
    return pixels


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            PIL.Image.fromarray(content).save(folder / name)
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return folder


IMAGE = np.full((120, 300, 3), 200, np.uint8)
BOXES = [{"image_id": 7, "category_id": 1, "bbox": [x - 25, y - 25, x + 25, y + 25]} for x, y in POINTS]
MIDOG = {
    "images": [{"id": number, "file_name": f"{number:03}.tiff"} for number in (7, 8, 151)],
    "annotations": [*BOXES, {"image_id": 7, "category_id": 2, "bbox": [-5, 0, 45, 50]}],
}
FORMATS = {
    "MIDOG": ("images/007.tiff", {"databases/MIDOG.json": MIDOG}),
    "TUPAC16": ("part_1/01/02.tif", {"truth/01/02.csv": "50,30\n90,200\n"}),
    "MITOS": (
        "frames/x40/H03_00Aa.tiff",
        {
            "mitosis/H03_00Aa_mitosis.csv": "30,50,1.0\r\n200,90,0.65\r\n",
            "mitosis/H03_00Aa_not_mitosis.csv": "",
            "mitosis/H03_00Aa_mitosis.jpg": IMAGE,
        },
    ),
    "MITOS from a spreadsheet": (
        "H03_00Aa.tiff",
        {"H03_00Aa_mitosis.csv": "\ufeffCase 3, frame 0\n30;50;1\n;;\n200;90,0;0,65\n"},
    ),
    "MoNuSeg": (
        "Tissue Images/a.tif",
        {
            "Annotations/a.xml": "<Annotations><Annotation><Regions><Region/>"
            f"<Region>{corners('Vertex', square(30, 50))}</Region>"
            f"<Region>{corners('Vertex', [(199, 90), (201, 90)])}</Region></Regions></Annotation></Annotations>"
        },
    ),
    "ImageScope": (
        "a.tif",
        {
            "a.xml": imagescope(
                (2, "cell 1", [(10, 35), (50, 65)]),
                (5, "", [(200, 90)]),
                (2, "Apoptosis", [(90, 90), (110, 110)]),
                (4, "", [(0, 0), (80, 20)]),
                layer="Mitoses",
            )
        },
    ),
    "ASAP": (
        "a.tif",
        {
            "a.xml": '<ASAP_Annotations><Annotations><Annotation Type="PointSet" PartOfGroup="Mitoses">'
            f"{corners('Coordinate', [('30,0', 50), (200, 90)])}</Annotation>"
            f'<Annotation Type="Dot" Name="Mimic" PartOfGroup="Mitoses">{corners("Coordinate", [(9, 9)])}</Annotation>'
            "</Annotations></ASAP_Annotations>"
        },
    ),
    "QuPath": (
        "a.tif",
        {
            "export/a.tif.geojson": [
                feature("MultiPoint", POINTS[:1], "Mitotic figure"),
                feature("Polygon", [square(200, 90)], "mitosis"),
                feature("Point", [99, 99], "Non-mitotic figure"),
                feature("Point", [9, 99]) | {"properties": {"name": "Not a mitosis"}},
                feature("LineString", [[0, 0], [9, 9]]),
            ]
        },
    ),
    "binary mask": ("Slide_01/a.png", {"GT_01/a.png": mask(255, 255)}),
    "instance mask": ("a.png", {"a_mask.tif": mask(1, 2)}),
    "colour mask": ("images/a.png", {"masks/a.png": mask((9, 0, 0), (0, 9, 0))}),
    "table for each image": ("a.png", {"A.csv": "My counts\n\nY;X\n50;30\n90;200,0\n"}),
    "one table": ("scans/a.png", {"all.csv": "Filename,x_px,y_px,Class\na,30,50,Mitosis\na.png,200,90,MITOSES\n"}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_read_and_scored(name, tmp_path):
    image, files = FORMATS[name]
    folder = write(tmp_path / "set", {image: IMAGE, **files})
    found = open_set(folder).for_task("mitosis")
    assert [listed.path for listed in found.images] == [folder / image]
    np.testing.assert_allclose(found.labels[folder / image].of("mitosis"), POINTS)

    summary = {"source": str(folder / image), "task": "mitosis", "mpp_x": 0.25, "mpp_y": 0.25}
    write(tmp_path / "out/r", {"detections.csv": "x_px,y_px,score\n31,50,0.9\n130,50,0.8\n", "summary.json": summary})
    pooled = json.loads(succeed("evaluate", tmp_path / "out", folder, "--json"))["pooled"]
    assert [pooled[key] for key in ("true_positives", "false_positives", "false_negatives")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("label", "names"),
    [
        ("mitosis", ["MitoticFigure", "Adeno mitosis", "non-atypical mitosis", "Mitosis (likely)", "mitotic_cell"]),
        ("lookalike", ["not a mitosis", "Not a true mitotic figure", "isNotMitosis", "NONMITOTIC", "pseudo-mitosis"]),
        ("lookalike", ["mitosis-like", "Mitotic figure-like", "mitosis mimic", "mitosis_negative", "not a cell"]),
        ("nucleus", ["Negative cell", "non-tumour nuclei", "Adeno cell"]),
    ],
)
def test_a_class_name_is_read_with_its_denial(label, names, tmp_path):
    write(tmp_path, {"a.png": IMAGE, "a.geojson": [feature("Point", [9, 9], name) for name in names]})
    assert open_set(tmp_path).names == {label}


def test_what_public_sets_leave_unsaid(tmp_path):
    slides = {"datasets_xvalidation.csv": "Slide;Dataset\n7;train\n8;test\n"}
    midog = open_set(
        write(
            tmp_path / "m",
            {"MIDOG++.json": MIDOG, **slides, **dict.fromkeys(["007.tiff", "008.tiff", "151.tiff"], IMAGE)},
        )
    )
    assert [(image.split, image.path in midog.labels, image.domain) for image in midog.images] == [
        ("", True, "Hamamatsu XR"),
        ("test", True, "Hamamatsu XR"),
        ("", False, "Leica GT450"),
    ]
    tupac = open_set(write(tmp_path / "t", {"a/01/01.tif": IMAGE, "a/02/01.tif": IMAGE, "gt/02/01.csv": "1,2"}))
    assert [(image.case, len(tupac.labels[image.path].of("mitosis"))) for image in tupac.images] == [
        ("01", 0),
        ("02", 1),
    ]
    mitos = open_set(write(tmp_path / "i", {"A03_00Aa.tiff": IMAGE, "H03_00Aa.tiff": IMAGE}))
    assert [(image.case, image.mpp) for image in mitos.images] == [("03", 0.2455), ("03", 0.2273)]


def test_only_an_outlined_area_is_scored(tmp_path):
    shapes = [feature("MultiPoint", POINTS), feature("Polygon", [[[0, 0], [290, 0], [290, 70], [0, 70]]], "Tumor")]
    write(tmp_path, {"set/a.geojson": shapes, "out/a/detections.csv": "x_px,y_px,score\n30,50,1\n99,99,1\n99,9,1\n"})
    write(tmp_path, {"out/a/summary.json": {"source": "/elsewhere/a.svs", "task": "mitosis", "mpp_x": 1, "mpp_y": 1}})
    pooled = json.loads(succeed("evaluate", tmp_path / "out", tmp_path / "set/a.geojson", "--json"))["pooled"]
    assert [pooled[key] for key in ("true_positives", "false_positives", "false_negatives")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": "30,50\n"}, "x, y or row, column"),
        ({"a.geojson": [feature("Point", [1, 1], "MF?")]}, "the class 'MF\\?'"),
        ({"a.geojson": [feature("Point", [1, 1], "mitosis"), feature("Point", [9, 9])]}, "have no class"),
        ({"a.csv": "x,y\n1,1", "a_mask.png": mask(1, 1)}, "count twice"),
        ({"a_mask.png": 255 - mask(255, 255)}, "background must be 0"),
        ({"a_mask.png": mask(1, 1)[:60]}, "mask's size"),
        ({"a_mitosis.csv": "NaN,50,1\n30,50,1"}, "line 1"),
        ({"a.xml": imagescope((3, "", POINTS))}, "a.xml: lines and arrows"),
        ({"a.geojson": [feature(kind, POINTS, "Mitosis") for kind in ("MultiPoint", "LineString")]}, "and arrows"),
        ({"a.xml": "<html/>"}, "a.xml: not QuPath's"),
    ],
)
def test_what_could_be_misread_is_refused(files, cause, tmp_path):
    with pytest.raises(TableError, match=cause):
        open_set(write(tmp_path, {"a.png": IMAGE, **files})).for_task("mitosis")


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), unique=True, max_size=30), st.booleans())
def test_masks_give_each_objects_centre(tmp_path_factory, cells, binary):
    pixels, path = np.zeros((60, 60), np.uint16), tmp_path_factory.getbasetemp() / "mask.png"
    side = 4 if binary else 6  # instances may touch
    for number, (x, y) in enumerate(cells, start=300):
        pixels[6 * y : 6 * y + side, 6 * x : 6 * x + side] = 1 if binary else number
    PIL.Image.fromarray(pixels).save(path)
    assert sorted(read_mask_centres(path).tolist()) == sorted([6 * x + side / 2, 6 * y + side / 2] for x, y in cells)


def test_data_check_counts_and_names_each_problem(sample, tmp_path):
    images = "file,case,split,mpp\na.png,1,train,0.25\nb.png,1,val,0.25\nc.png,2,train,0.25\nd.png,3,test,0.25\n"
    points = "file,x,y,label\na.png,30,50,mitosis\na.png,50,950,mitosis\nb.png,9,9,lookalike\n"
    write(
        tmp_path, {"images.csv": images, "points.csv": points, "a.png": sample.pixels, "b.png": IMAGE, "d.png": IMAGE}
    )
    done = run("data", "check", tmp_path, "--sheet", tmp_path / "sheet.png")
    assert done.returncode == 1
    assert done.stdout.splitlines()[2].split() == ["train", "unnamed", "2", "2", "0", "0", "2"]
    for problem in (
        "a.png: 1 of its mitosis points lie outside",
        "c.png: is listed, but missing",
        "case 1 leaks",
        "copy of",
    ):
        assert problem in done.stdout
    assert PIL.Image.open(tmp_path / "sheet.png").size == (2 * 132, 2 * 148)
    clean = write(tmp_path / "clean", {"a.png": IMAGE, "a.csv": "x,y\n5,5"})
    assert "Problems: 0." in succeed("data", "check", clean, "--mpp", 0.25, cwd=tmp_path)
