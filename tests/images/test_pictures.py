"""Image files as people have them give what a clean copy gives, and bad ones an error that names the cause."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support.pictures import saved, shapes
from webgguf import Error
from webgguf.api import runner
from webgguf.api.image_sources import MAX_IMAGE_BYTES, image_bytes
from webgguf.engine.pictures import read_picture
from webgguf.images.pillow import decoded

CLEAN = shapes(96, 64)
GREY = CLEAN.convert("L")
FEW_COLOURS = CLEAN.quantize(64)
JPEG = {"quality": 100, "subsampling": 0}


def with_a_hole(colour):
    picture = CLEAN.convert("RGBA")
    picture.paste(colour, (10, 10, 40, 40))
    return picture


def on_its_side():
    """As a phone stores one that it was held upright for."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(CLEAN.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, **JPEG)


def claiming(width, height):
    """A small PNG with another size in its header."""
    file = saved(CLEAN)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize(
    ("file", "clean", "tolerance"),
    [
        pytest.param(on_its_side(), CLEAN, 4, id="rotated"),
        pytest.param(saved(with_a_hole((9, 99, 9, 0))), with_a_hole("white"), 0, id="transparent"),
        pytest.param(saved(CLEAN.convert("CMYK"), "JPEG", **JPEG), CLEAN, 4, id="cmyk"),
        pytest.param(saved(CLEAN, "JPEG", progressive=True, **JPEG), CLEAN, 4, id="progressive"),
        pytest.param(saved(GREY), GREY, 0, id="grey"),
        pytest.param(saved(GREY.convert("LA")), GREY, 0, id="grey-alpha"),
        pytest.param(saved(GREY.convert("1"), "TIFF", compression="group4"), GREY.convert("1"), 0, id="fax"),
        pytest.param(saved(Image.fromarray(np.asarray(GREY, np.uint16) * 257)), GREY, 0, id="16-bit"),
        pytest.param(saved(CLEAN, "WEBP", lossless=True), CLEAN, 0, id="webp"),
        pytest.param(saved(FEW_COLOURS, "GIF", save_all=True, append_images=[GREY]), FEW_COLOURS, 0, id="gif"),
        pytest.param(saved(CLEAN, "MPO", save_all=True, append_images=[GREY], **JPEG), CLEAN, 4, id="with-a-gain-map"),
    ],
)
def test_a_file_gives_the_pixels_of_a_clean_copy(file, clean, tolerance):
    np.testing.assert_allclose(np.asarray(decoded(file), int), np.asarray(clean.convert("RGB"), int), atol=tolerance)


def test_a_path_and_a_pillow_image_keep_the_rotation(tmp_path):
    path = tmp_path / "my phöto.JPG"
    path.write_bytes(on_its_side())
    with Image.open(path) as opened:
        for given in path, str(path), opened:
            assert decoded(image_bytes(given, "it", files=True)).tobytes() == decoded(on_its_side()).tobytes()


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        pytest.param(saved(CLEAN)[:-200], "is damaged", id="cut-png"),
        pytest.param(saved(CLEAN, "JPEG")[:-300], "is damaged", id="cut-jpeg"),
        pytest.param(b"", "is not in a format that can be read", id="empty"),
        pytest.param(
            b"\0\0\0\x18ftypheic" + bytes(99), "is not in a format that can be read, which are JPEG", id="heic"
        ),
        pytest.param(saved(CLEAN, "EPS"), "is not in a format", id="postscript"),  # Pillow would run Ghostscript
        pytest.param(claiming(12_000, 11_000), "more than the limit of 128,000,000 pixels", id="large"),
        pytest.param(claiming(60_000, 60_000), "more than the limit of 128,000,000 pixels", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(file, cause):
    with pytest.raises(Error, match=f"^the picture .*{cause}"):
        runner.wait(read_picture(file, "the picture"))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("missing.png", "cannot read the image missing.png: No such file"),
        ("https://example.invalid/a.png", "fetches no images"),
        ("data:image/png,raw", "not a data: URL in base64"),
        ("data:image/png;base64,A", "not a data: URL in base64"),
        (np.zeros((2, 2)), "or a Pillow image, not ndarray"),
        pytest.param(bytes(MAX_IMAGE_BYTES + 1), "over the limit of 64 MiB", id="long"),
    ],
)
def test_so_is_a_bad_way_of_giving_one(given, cause):
    with pytest.raises(Error, match=cause):
        image_bytes(given, "it", files=True)
