import os
import struct
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import SimpleITK
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from metaphase import ImageError, PixelSizeError
from metaphase.images import tiff
from metaphase.images.finding import find_images
from metaphase.images.reader import open_image
from metaphase.synthetic import draw_sample
from support import rgb

PIXELS = draw_sample(208, 160, mitoses=1).pixels
OPAQUE = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
WIDE = PIXELS.astype(np.uint16)


def write_mha(path, pixels=PIXELS, spacing=(1, 1), compress=True):
    image = SimpleITK.GetImageFromArray(pixels, isVector=True)
    image.SetSpacing(spacing)
    SimpleITK.WriteImage(image, path, compress)


def write_tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **({"photometric": "rgb"} | options))


def write_pyramid(path):
    with tifffile.TiffWriter(path) as writer:
        for step in (1, 2, 4):
            writer.write(PIXELS[::step, ::step], tile=(32, 32), metadata=None)


EXACT = {
    "plain.tif": write_tiff(PIXELS),
    "tiled-big-endian.tif": write_tiff(PIXELS, tile=(64, 64), compression="lzw", bigtiff=True, byteorder=">"),
    "planar.tif": write_tiff(PIXELS.transpose(2, 0, 1), planarconfig="separate"),
    "three-pages.tif": write_tiff(PIXELS.transpose(2, 0, 1), photometric="minisblack"),
    "rgba.tif": write_tiff(OPAQUE),
    "16-bit.tif": write_tiff(WIDE * 257),
    "16-bit-shifted.tif": write_tiff(WIDE << 8),
    "16-bit-rgba.tif": write_tiff(OPAQUE.astype(np.uint16) * 257),
    "12-bit.tif": write_tiff(WIDE << 4),
    "8-bit-in-16.tif": write_tiff(WIDE),
    "float.tif": write_tiff(PIXELS / np.float32(255)),
    "pyramid.tif": write_pyramid,
    "plain.png": PIL.Image.fromarray(PIXELS).save,
    "rgba.png": PIL.Image.fromarray(OPAQUE).save,
    "16-bit.png": lambda path: cv2.imwrite(path, WIDE[..., ::-1] * 257),
    "plain.bmp": PIL.Image.fromarray(PIXELS).save,
    "32-bit.BMP": PIL.Image.fromarray(OPAQUE).save,
    "png-misnamed.jpg": lambda path: PIL.Image.fromarray(PIXELS).save(path, "PNG"),
    "Präparat 標本.mha": write_mha,
    "rgba.mha": lambda path: write_mha(path, OPAQUE, compress=False),
    "16-bit.mha": lambda path: write_mha(path, WIDE * 257),
    "one-plane.mha": lambda path: write_mha(path, PIXELS[None], (1, 1, 1)),
}
LOSSY = {
    "plain.jpg": lambda path: PIL.Image.fromarray(PIXELS).save(path, quality=95),
    "cmyk.jpg": lambda path: PIL.Image.fromarray(PIXELS).convert("CMYK").save(path, quality=95),
    "ycbcr-jpeg.tif": write_tiff(PIXELS, compression="jpeg", tile=(64, 64), compressionargs={"level": 95}),
    "ycbcr-raw.tif": PIL.Image.fromarray(PIXELS).convert("YCbCr").save,
    "palette.tif": PIL.Image.fromarray(PIXELS).quantize().save,
    "palette.png": PIL.Image.fromarray(PIXELS).quantize().save,
    "palette.bmp": PIL.Image.fromarray(PIXELS).quantize().save,
}


@pytest.mark.parametrize("name", EXACT)
def test_lossless_encodings_give_the_plain_pixels(name, tmp_path):
    EXACT[name](tmp_path / name)
    np.testing.assert_array_equal(rgb(tmp_path / name), PIXELS)


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_encodings_have_no_colour_cast(name, tmp_path):
    LOSSY[name](tmp_path / name)
    error = rgb(tmp_path / name).astype(float) - PIXELS
    assert np.abs(error).mean() < 2.5
    assert np.abs(error.mean(axis=(0, 1))).max() < 1.5


@pytest.mark.parametrize(("kind", "half_red"), [("unassalpha", (200, 0, 0, 128)), ("assocalpha", (100, 0, 0, 128))])
def test_transparency_is_blended_onto_white(kind, half_red, tmp_path):
    pixels = np.array([[(0, 0, 0, 0), half_red]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=[kind])
    assert rgb(tmp_path / "a.tif").tolist() == [[[255, 255, 255], [227, 127, 127]]]


@pytest.mark.parametrize("planar", [False, True])
def test_large_tiled_files_are_read_by_region(planar, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "STREAM_ABOVE_PIXELS", 100)
    stored, layout = (PIXELS.transpose(2, 0, 1), "separate") if planar else (PIXELS, "contig")
    write_tiff(stored, planarconfig=layout, tile=(32, 32), compression="zlib")(tmp_path / "a.tif")
    image = open_image(tmp_path / "a.tif", 0.25)
    assert not isinstance(image.raster.samples, np.ndarray)
    np.testing.assert_array_equal(image.read_rgb(30, 50, 300, 99), PIXELS[50:99, 30:])


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (40000, 20000), "resolutionunit": "centimeter"},
        {"resolution": (101600, 50800), "resolutionunit": "inch"},
        {"resolution": ((120000, 3), (140000, 7)), "resolutionunit": "centimeter"},
        {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "um"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}},
    ],
)
def test_equivalent_tags_give_one_pixel_size(options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    assert open_image(tmp_path / "a.tif").mpp == pytest.approx((0.25, 0.5))
    assert open_image(tmp_path / "a.tif", 0.3).mpp == (0.3, 0.3)


def test_other_formats_state_their_pixel_size(tmp_path):
    write_mha(tmp_path / "a.mha", spacing=(0.00025, 0.0005))
    PIL.Image.fromarray(PIXELS).save(tmp_path / "a.png", dpi=(101600, 50800))
    tifffile.imwrite(
        tmp_path / "a.svs", PIXELS, description="Aperio Image Library\n|AppMag = 20|MPP = 0.499", metadata=None
    )
    assert open_image(tmp_path / "a.mha").mpp == pytest.approx((0.25, 0.5))
    assert open_image(tmp_path / "a.png").mpp == pytest.approx((0.25, 0.5))
    assert open_image(tmp_path / "a.svs").mpp == (0.499, 0.499)


PLACEHOLDERS = {
    "none.tif": write_tiff(PIXELS),
    "72.tif": write_tiff(PIXELS, resolution=(72, 72), resolutionunit="inch"),
    "one.ome.tif": write_tiff(PIXELS, metadata={"PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}),
    "96.jpg": lambda path: PIL.Image.fromarray(PIXELS).save(path, dpi=(96, 96)),
    "96.bmp": PIL.Image.fromarray(PIXELS).save,
    "none.png": PIL.Image.fromarray(PIXELS).save,
    "one.mha": write_mha,
}


@pytest.mark.parametrize("name", PLACEHOLDERS)
def test_placeholder_sizes_ask_for_mpp(name, tmp_path):
    PLACEHOLDERS[name](tmp_path / name)
    with pytest.raises(PixelSizeError, match=f"{name}.*--mpp"):
        open_image(tmp_path / name)


@pytest.mark.parametrize("mpp", [0, -1, float("nan"), float("inf"), 0.00025, 250])
def test_an_impossible_given_size_is_refused(mpp):
    with pytest.raises(PixelSizeError, match="not believable"):
        open_image(PIXELS, mpp)


@pytest.mark.parametrize(
    "name", ["plain.tif", "tiled-big-endian.tif", "plain.png", "plain.jpg", "plain.bmp", "one-plane.mha", "rgba.mha"]
)
@given(share=st.floats(0, 0.97))
def test_a_truncated_file_is_never_taken_for_a_whole_one(name, share, tmp_path_factory):
    path = tmp_path_factory.mktemp("cut") / name
    (EXACT | LOSSY)[name](path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(ImageError, match=name):
        rgb(path)


@pytest.mark.parametrize("name", ["one-plane.mha", "plain.png"])
def test_damage_inside_a_compressed_stream_is_noticed(name, tmp_path):
    EXACT[name](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[:5000] + bytes(500) + content[5500:])
    with pytest.raises(ImageError, match=name):
        rgb(tmp_path / name)


def test_an_oversized_file_is_refused_from_its_header(tmp_path):
    path = tmp_path / "huge.jpg"
    LOSSY["plain.jpg"](path)
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 160, 208), struct.pack(">HH", 60000, 60000), 1))
    with pytest.raises(ImageError, match="60000 × 60000 px is over the limit"):
        open_image(path, 0.25)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["large.jpg", "large.png", "large.bmp"])
def test_a_picture_past_pillows_own_limit_is_read(name, tmp_path):
    limit = PIL.Image.MAX_IMAGE_PIXELS
    PIL.Image.new("L", (14000, 13000), 200).save(tmp_path / name)
    assert open_image(tmp_path / name, 0.25).read_rgb(13999, 12999, 14000, 13000).tolist() == [[[200] * 3]]
    assert limit == PIL.Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("streamed", [False, True])
def test_a_qptiff_names_its_channels(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "STREAM_ABOVE_PIXELS", 100 if streamed else 10**6)
    names, shared = ("Opal 520", "DAPI", "Sample AF"), {"software": "PerkinElmer-QPI", "metadata": None}
    root = "PerkinElmer-QPI-ImageDescription"
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as writer:
        for step in (1, 2):
            for name, plane in zip(names, PIXELS[::step, ::step].transpose(2, 0, 1), strict=True):
                text = f'<?xml version="1.0" encoding="utf-16"?><{root}><Name>{name}</Name></{root}>'
                size = {"resolution": (20000 / step,) * 2, "resolutionunit": "centimeter"}
                writer.write(plane, tile=(32, 32), description=text, **size, **shared)
            if step == 1:
                writer.write(PIXELS[::8, ::8], **shared)  # the thumbnail
    (image,) = map(open_image, find_images(tmp_path))
    assert (image.raster.channel_names, image.mpp, len(image.raster.levels)) == (names, (0.5, 0.5), streamed)
    np.testing.assert_array_equal(image.read(0, 0, *image.size), PIXELS)


def test_linked_folders_are_searched_once(tmp_path):
    for name in ("in/own/a.tif", "archive/case/b.tif", "unrelated.tif", "in/@eaDir/thumbnail.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for link, target in {"case": "archive/case", "latest": "in/own", "case/loop": "in", "up": "."}.items():
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    assert find_images(tmp_path / "in") == [tmp_path / "in/case/b.tif", tmp_path / "in/own/a.tif"]


def test_a_locked_folder_is_a_bad_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o755)
    for name in ("locked", "lost+found"):
        Path(name).mkdir(0o000)
    user = os.geteuid()
    os.seteuid(user or 65534)  # nothing is locked to root
    try:
        (locked,) = find_images(Path())
        with pytest.raises(ImageError, match="locked: cannot be read.*Permission denied"):
            open_image(locked)
    finally:
        os.seteuid(user)


def test_a_format_that_cannot_be_read_is_named_unless_it_was_converted(tmp_path):
    (tmp_path / "other").mkdir()
    for name in ("case1.vsi", "case10.tif", "case2.ND2", "case2_s1.ome.tif", "other/case1.tif"):
        tifffile.imwrite(tmp_path / name, PIXELS)
    assert [path.name for path in find_images(tmp_path)] == ["case1.vsi", "case10.tif", "case2_s1.ome.tif", "case1.tif"]
    with pytest.raises(ImageError, match="case1.vsi.*convert it to OME-TIFF"):
        open_image(tmp_path / "case1.vsi", 0.25)


def write_series(path, *parts):
    with tifffile.TiffWriter(path) as writer:
        for pixels, name, mpp in parts:
            stated = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            writer.write(pixels, tile=(32, 32), metadata={"Name": name, **stated})


@pytest.mark.parametrize("streamed", [False, True])
def test_a_converted_slide_is_read_past_its_label_overview_and_levels(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "STREAM_ABOVE_PIXELS", 100 if streamed else 10**6)
    label, overview = (np.tile(PIXELS, (2, 1, 1)), "label image", 0.23), (PIXELS[:50], "", 4)
    write_series(tmp_path / "a.ome.tif", label, overview, (PIXELS, "40x", 0.23), (PIXELS[::3, ::3], "40x #2", 0.23))
    assert open_image(tmp_path / "a.ome.tif").mpp == (0.23, 0.23)
    np.testing.assert_array_equal(rgb(tmp_path / "a.ome.tif"), PIXELS)


@pytest.mark.parametrize(
    ("name", "second", "mpp"), [("a.tif", PIXELS, None), ("a.ome.tif", PIXELS, None), ("a.ome.tif", PIXELS[:70], 0.25)]
)
def test_a_file_of_several_scenes_is_refused(name, second, mpp, tmp_path):
    write_series(tmp_path / name, (PIXELS, "first", mpp), (second, "second", mpp))
    with pytest.raises(ImageError, match="it holds 2 images"):
        open_image(tmp_path / name, 0.25)


def write_linked_files(folder, fields):
    """Each plane in a file of its own, and all of them described in each."""
    images, planes = "", []
    for mpp, channels in fields:
        named = "".join(f'<Channel Name="{name}"/>' for name in channels)
        data = "".join(
            f'<TiffData FirstC="{c}" IFD="0"><UUID FileName="{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
            for c, n in enumerate(range(len(planes), len(planes) + len(channels)))
        )
        images += (
            f'<Image><Pixels DimensionOrder="XYCZT" SizeX="208" SizeY="160" SizeC="{len(channels)}" SizeZ="1" '
            f'SizeT="1" PhysicalSizeX="{mpp}" PhysicalSizeY="{mpp}">{named}{data}</Pixels></Image>'
        )
        planes += channels.values()
    for n, plane in enumerate(planes):
        text = f'<?xml version="1.0"?><OME UUID="urn:uuid:{n}">{images}</OME>'
        tifffile.imwrite(folder / f"{n}.ome.tif", plane, description=text, metadata=None)


def test_each_file_of_a_linked_set_gives_its_own_field_and_needs_all_its_channels(tmp_path):
    red, green, blue = PIXELS.transpose(2, 0, 1)
    write_linked_files(tmp_path, [(0.5, {"DAPI": blue, "CD8": red}), (0.25, {"CD3": red, "Hoechst": green})])
    image = open_image(tmp_path / "2.ome.tif")
    assert (image.mpp, image.raster.channel_names) == ((0.25, 0.25), ("CD3", "Hoechst"))
    np.testing.assert_array_equal(image.read(0, 0, *image.size), PIXELS[..., :2])
    (tmp_path / "0.ome.tif").unlink()
    with pytest.raises(ImageError, match="planes are missing"):
        open_image(tmp_path / "1.ome.tif")


def test_a_stack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "z.tif", np.stack([PIXELS] * 2))
    with pytest.raises(ImageError, match="stack"):
        open_image(tmp_path / "z.tif", 0.25)
