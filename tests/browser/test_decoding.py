"""A browser decodes and cuts pictures as Pillow does."""

import json
import struct
from base64 import b64encode

import numpy as np
import pytest
from PIL import Image

from tests.browser.conftest import launch_firefox
from tests.browser.loopback import serving
from tests.support.pictures import saved, shapes
from webgguf.images.picture import MAX_PIXELS, Patching, Tile
from webgguf.images.pillow import Cutter

WIDTH, HEIGHT = 48, 32
WHOLE = Tile((), (0, 0, WIDTH, HEIGHT), 4, 6)
AS_BYTES = Patching(4, 2, "bicubic", (0, 0, 0), (1 / 255,) * 3)
HELPERS = """async () => {
  const { host } = await import("/host.js");
  const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  window.patches = async (file, patching, tile) => [...(await host.openCutter(bytes(file), patching)).patches(tile)];
  window.size = (file, most) => host.pictureSize(bytes(file), most).catch(({ message }) => message);
}"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def blank(request, playwright, tmp_path_factory):
    browser = request.getfixturevalue("chromium") if request.param == "chromium" else launch_firefox(playwright, False)
    with serving(None, tmp_path_factory.mktemp("site")) as site, browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{site.origin}/blank")
        page.evaluate(HELPERS)
        yield page


def patches(page, file, patching=AS_BYTES, tile=WHOLE):
    arguments = [b64encode(file).decode(), json.dumps(patching), json.dumps(tile)]
    return np.array(page.evaluate("(all) => patches(...all)", arguments))


def pillows(file, patching=AS_BYTES, tile=WHOLE):
    return np.frombuffer(Cutter(file, patching).patches(tile), np.float32)


def size(page, file, most=MAX_PIXELS):
    return page.evaluate("(all) => size(...all)", [b64encode(file).decode(), most])


def awkward_files():
    """Each with the picture that it shows, and by how many levels of 255 its format may be off."""
    clean, exif = shapes(WIDTH, HEIGHT), Image.Exif()
    grey, few = clean.convert("L"), clean.quantize(64)
    exif[0x0112] = 6
    on_its_side = clean.transpose(Image.Transpose.ROTATE_90)
    see_through, on_white = clean.copy(), Image.new("RGB", clean.size, "white")
    see_through.putalpha(Image.linear_gradient("L").rotate(90).resize(clean.size))
    on_white.paste(see_through, mask=see_through)
    best = {"quality": 100, "subsampling": 0}
    return {
        "rotated": (saved(on_its_side, "JPEG", exif=exif, **best), clean, 4),
        "progressive": (saved(clean, "JPEG", progressive=True, **best) + b"a phone's film", clean, 4),
        "transparent": (saved(see_through), on_white, 1),
        "CMYK": (saved(clean.convert("CMYK"), "JPEG", **best), clean, 4),
        "grey": (saved(grey), grey, 0),
        "16-bit": (saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)), grey, 0),
        "WebP": (saved(clean, "WEBP", lossless=True), clean, 0),
        "GIF": (saved(few, "GIF", save_all=True, append_images=[shapes(WIDTH, HEIGHT, seed=1)]), few, 0),
        "BMP": (saved(clean, "BMP"), clean, 0),
    }


def test_each_kind_of_file_gives_what_a_clean_copy_gives(blank):
    for name, (file, shown, tolerance) in awkward_files().items():
        assert size(blank, file) == [WIDTH, HEIGHT], name
        for expected in pillows(saved(shown.convert("RGB"))), pillows(file):
            np.testing.assert_allclose(patches(blank, file), expected, atol=tolerance + 1e-3, err_msg=name)


@pytest.mark.parametrize("resampling", ["bilinear", "bicubic", "lanczos"])
def test_patches_are_pillows(blank, resampling):
    file, patching = saved(shapes(150, 37)), Patching(4, 2, resampling, (0.5, 0.4, 0.6), (0.5, 0.3, 0.4))
    for tile in Tile(((40, 64),), (8, 16, 32, 48), 4, 3), Tile(((301, 20), (16, 24)), (0, 0, 16, 24), 3, 2):
        np.testing.assert_allclose(patches(blank, file, patching, tile), pillows(file, patching, tile), atol=1e-5)


def test_bad_files_are_refused_and_large_ones_before_they_are_decoded(blank):
    picture = shapes(300, 200)
    files = [saved(picture, kind) for kind in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "AVIF")]
    for file in files[:3]:
        assert size(blank, file[: len(file) * 3 // 4]).startswith("is damaged")
    assert size(blank, b"<svg/>").startswith("is not in a format")
    assert size(blank, b"\xff\xd8\xff\xda\0\0\xff\xd9").startswith("is damaged")
    blank.evaluate("window.decode = createImageBitmap; window.createImageBitmap = undefined")
    for file in *files, saved(picture, "WEBP", lossless=True), saved(picture, "WEBP", exif=b"Exif\0\0II"):
        assert size(blank, file, 300 * 200 - 1).startswith("has more than the limit of 59,999 pixels")
        assert "limit" not in size(blank, file, 300 * 200)
    bomb = files[1][:16] + struct.pack(">II", 60_000, 60_000) + files[1][24:]
    assert size(blank, bomb).startswith("has more than the limit of 128,000,000 pixels")
    blank.evaluate("window.createImageBitmap = decode; null")
