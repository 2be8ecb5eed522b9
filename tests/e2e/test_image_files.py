"""Decoding against Pillow, as transformers calls it, and resizing against torchvision."""

import itertools
import random
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional

from image_driver import Driver, Refused
from pictures import FORMATS, declaring, drawing, encode, load, png_chunk, png_file
from process_memory import peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

SIZES = [(1, 1), (1, 19), (23, 1), (2, 3), (16, 16), (37, 21), (70, 131)]
STORED = drawing(7, 5)
ROWS = b"".join(b"\0" + row.tobytes() for row in np.array(STORED))
SMALL = 40 << 20  # The driver's memory, with no large picture.


@pytest.fixture
def driver(tmp_path):
    with Driver(tmp_path) as driver:
        yield driver


def assert_as_pillow(driver, file):
    expected = load(file)
    assert driver.size(file) == expected.size
    np.testing.assert_array_equal(driver.decode(file), np.array(expected))
    return expected


def with_alpha(picture):
    picture.putalpha(drawing(*picture.size, seed=9).getchannel(0))
    return picture


def png_rows(samples, depth, interlaced):
    """From [height][width][channel]. Pillow writes only a few of PNG's forms."""
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4)]
    adam7 += [(1, 0, 2, 2), (0, 1, 1, 2)]
    rows = b""
    for left, top, across, down in adam7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            rows += b"\0" + np.packbits(bits).tobytes() if row.size else b""
    return rows


PNG_FORMS = [(0, depth) for depth in (1, 2, 4, 8, 16)] + [(3, depth) for depth in (1, 2, 4, 8)]
PNG_FORMS += itertools.product((2, 4, 6), (8, 16))


@pytest.mark.parametrize(("colour", "depth"), PNG_FORMS)
def test_every_form_of_png(driver, colour, depth):
    draw = np.random.default_rng(0)
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    for (width, height), interlaced, keyed in itertools.product(SIZES, (0, 1), (0, 1)):
        samples = draw.integers(0, 1 << depth, (height, width, channels))
        samples >>= draw.integers(0, depth, samples.shape)
        before = png_chunk(b"gAMA", struct.pack(">I", 100_000))
        if colour == 3:
            # With a key, the last index is also past the palette's end.
            before += png_chunk(b"PLTE", draw.bytes(3 * ((1 << depth) - keyed)))
        if keyed and colour < 4:
            key = b"\x80" if colour == 3 else samples[0, 0].astype(">u2").tobytes()
            before += png_chunk(b"tRNS", key)
        rows = png_rows(samples, depth, interlaced)
        assert_as_pillow(driver, png_file(width, height, rows, depth, colour, interlaced, before))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg(driver, mode):
    for size, sampling, progressive in itertools.product(SIZES, range(3), (False, True)):
        bands = with_alpha(drawing(*size)).split()
        picture = Image.merge(mode, bands[: len(mode)])
        file = encode(picture, "JPEG", subsampling=sampling, progressive=progressive)
        assert_as_pillow(driver, file)
        if mode == "CMYK":
            transform = file.index(b"Adobe") + 11
            assert_as_pillow(driver, file[:transform] + b"\2" + file[transform + 1 :])  # YCCK
            assert_as_pillow(driver, file.replace(b"Adobe", b"Other"))


def test_jpeg_as_cameras_and_editors_write_it(driver):
    picture = drawing(70, 131)
    for options in ({"keep_rgb": True}, {"restart_marker_rows": 1}, {"icc_profile": bytes(70_000)}):
        assert_as_pillow(driver, encode(picture, "JPEG", **options))
    assert_as_pillow(driver, encode(picture, "MPO", save_all=True, append_images=[STORED]))
    file = encode(picture, "JPEG")
    assert_as_pillow(driver, file + b"a video follows")
    assert_as_pillow(driver, file.replace(b"\xff\xda", b"\0\0\xff\xda"))
    assert_as_pillow(driver, file[:-2] + bytes(40) + file[-2:])


@pytest.mark.parametrize("lossless", [False, True])
def test_webp(driver, lossless):
    for size in SIZES:
        for picture in (drawing(*size), with_alpha(drawing(*size))):
            assert_as_pillow(driver, encode(picture, "WEBP", lossless=lossless))


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_an_animation_gives_its_first_frame(driver, kind):
    frames = [with_alpha(drawing(37, 21, seed)) for seed in range(3)]
    for options in ({}, {"lossless": True, "default_image": True}, {"orientation": 6}):
        file = encode(frames[0], kind, save_all=True, append_images=frames[1:], **options)
        assert_as_pillow(driver, file)


def webp_animation(canvas, corner, frame):
    """It says that the frame has one pixel."""

    def chunk(name, data):
        return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)

    def triples(*numbers):
        return b"".join(number.to_bytes(3, "little") for number in numbers)

    chunks = chunk(b"VP8X", b"\2\0\0\0" + triples(canvas[0] - 1, canvas[1] - 1))
    chunks += chunk(b"ANIM", b"\xff" * 4 + bytes(2))
    chunks += chunk(b"ANMF", triples(corner[0] // 2, corner[1] // 2, 0, 0, 10) + b"\0" + frame[12:])
    return chunk(b"RIFF", b"WEBP" + chunks)


def test_a_webp_frame_must_lie_within_its_canvas(driver):
    frame = encode(STORED, "WEBP")
    assert_as_pillow(driver, webp_animation((20, 12), (4, 2), frame))
    assert_as_pillow(driver, webp_animation((11, 7), (4, 2), frame))
    for corner, misfit in [((14, 2), frame), ((0, 0), declaring("WEBP", 16383, 16383))]:
        for call in (driver.size, driver.decode):
            with pytest.raises(Refused, match="a frame does not fit"):
                call(webp_animation((20, 12), corner, misfit))
    assert peak_bytes(driver) < SMALL


@pytest.mark.parametrize("kind", FORMATS)
def test_exif_orientation(driver, kind):
    for orientation, size in itertools.product(range(10), [(1, 2), (70, 131)]):
        upright = assert_as_pillow(driver, encode(drawing(*size), kind, orientation))
        assert (upright.size != size) == (5 <= orientation <= 8)


def tiff(order="<", kind=3, tag=0x0112, value=6):
    head = b"II*\0" if order == "<" else b"MM\0*"
    number = struct.pack(order + ("I" if kind == 4 else "Hxx"), value)
    return head + struct.pack(order + "IHHHI", 8, 1, tag, kind, 1) + number + bytes(4)


def test_every_place_for_a_pngs_orientation(driver):
    xmp = b"XML:com.adobe.xmp\0%ben\0\0%b"
    attribute = b'<x tiff:OrientationX="3" tiff:Orientation="6"/>'
    digits = (b"Exif\0\0" + tiff()).hex().encode()
    profile = b"\nexif\n      32\n%b\n%b\n" % (digits[:40], digits[40:])
    turning = [png_chunk(b"eXIf", tiff(order, kind)) for order in "<>" for kind in (3, 4)] + [
        png_chunk(b"eXIf", b"Exif\0\0" + tiff()),
        png_chunk(b"tEXt", b"exif\0" + tiff()),
        png_chunk(b"tEXt", b"Raw profile type exif\0" + profile),
        png_chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile)),
        png_chunk(b"iTXt", xmp % (b"\0\0", attribute)),
        png_chunk(b"iTXt", xmp % (b"\1\0", zlib.compress(b"<tiff:Orientation>8<"))),
        png_chunk(b"eXIf", tiff(tag=0x0128)) + png_chunk(b"iTXt", xmp % (b"\0\0", attribute)),
    ]
    for chunks, place in itertools.product(turning, ("before", "after")):
        assert assert_as_pillow(driver, png_file(7, 5, ROWS, **{place: chunks})).size == (5, 7)
    both = png_chunk(b"eXIf", tiff(value=1)) + png_chunk(b"iTXt", xmp % (b"\0\0", attribute))
    assert assert_as_pillow(driver, png_file(7, 5, ROWS, before=both)).size == (7, 5)


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_xmp_orientation(driver, kind):
    xmp = b'<x tiff:Orientation="6"/>'
    assert assert_as_pillow(driver, encode(STORED, kind, xmp=xmp)).size == (5, 7)
    assert assert_as_pillow(driver, encode(STORED, kind, 3, xmp=xmp)).size == (7, 5)


@pytest.mark.parametrize("kind", FORMATS)
def test_broken_exif_turns_nothing(driver, kind):
    for exif in (b"Exif\0\0nonsense", b"Exif\0\0" + tiff()[:15]):
        pixels = driver.decode(encode(STORED, kind, exif=exif))
        np.testing.assert_array_equal(pixels, load(encode(STORED, kind)))


def test_other_formats_are_refused_with_the_names_of_ours(driver):
    files = [encode(STORED, kind) for kind in ("GIF", "BMP", "TIFF", "AVIF")]
    for file in [*files, b"", b"<svg/>", b"RIFF\4\0\0\0WAVE", b"RIFF"]:
        for call in (driver.size, driver.decode):
            with pytest.raises(Refused, match=r"^is not a PNG, JPEG or WebP image$"):
                call(file)


SAMPLES = [("PNG", {}), ("JPEG", {}), ("JPEG", {"progressive": True}), ("WEBP", {})]
SAMPLES += [("WEBP", {"lossless": True})]


@pytest.mark.parametrize(("kind", "options"), SAMPLES)
def test_a_file_that_is_cut_off_says_so(driver, kind, options):
    for orientation in (None, 6):
        file = encode(drawing(20, 18), kind, orientation, **options)
        # A PNG file's last chunk holds nothing.
        for size in range(12, len(file) - (12 if kind == "PNG" else 2), 3):
            with pytest.raises(Refused, match=f"(?i)^is a broken {kind} image: the file ends too"):
                driver.decode(file[:size])


@pytest.mark.parametrize(("kind", "options"), SAMPLES)
def test_a_damaged_file_is_refused_or_has_the_size_that_it_declares(driver, kind, options):
    draw = random.Random(0)
    whole = encode(drawing(20, 18), kind, 6, **options)
    refused = 0
    for _ in range(300):
        file = bytearray(whole)
        file[draw.randrange(len(file))] ^= 1 << draw.randrange(8)
        try:
            assert driver.decode(file).shape[1::-1] == driver.size(file)
        except Refused as error:
            assert str(error).startswith("is ") and str(error).isprintable()
            refused += 1
    assert refused > 10


def test_missing_pixels_are_not_made_up(driver):
    with pytest.raises(Refused, match="broken PNG image: Not enough image data"):
        driver.decode(png_file(7, 6, ROWS))
    with pytest.raises(Refused, match="premature end of data segment"):
        driver.decode(declaring("JPEG", 80, 80))


@pytest.mark.parametrize(
    ("kind", "side"), [("PNG", 2**31 - 1), ("PNG", 60000), ("JPEG", 65500), ("WEBP", 16383)]
)
def test_the_size_of_a_huge_picture_costs_no_memory(driver, kind, side):
    file = declaring(kind, side, side - 1)
    assert len(file) < 1000 and driver.size(file) == (side, side - 1)
    assert peak_bytes(driver) < SMALL


def test_thin_giants(driver):
    for width, height in [(1, 40_000_000), (65536, 1)]:
        with pytest.raises(Refused, match=f"^is {width} by {height} pixels, but a side .* 65535$"):
            driver.decode(declaring("PNG", width, height))
    thin = encode(Image.new("RGB", (1, 65535), "red"))
    assert (driver.decode(thin, filter=0, width=896, height=896) == (255, 0, 0)).all()
    assert peak_bytes(driver) < SMALL


def test_compressed_chunks_are_not_inflated(driver):
    packed = zlib.compress(bytes(7 << 20))
    chunks = png_chunk(b"iCCP", b"a\0\0" + packed) + png_chunk(b"zTXt", b"a\0\0" + packed) * 100
    np.testing.assert_array_equal(driver.decode(png_file(7, 5, ROWS, before=chunks)), STORED)
    xmp = png_chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + packed)
    with pytest.raises(Refused, match=r'text "XML:com\.adobe\.xmp" has over 1048576 bytes'):
        driver.size(png_file(7, 5, ROWS, after=xmp))
    assert peak_bytes(driver) < SMALL


@pytest.mark.parametrize("interlaced", [False, True])
def test_data_past_a_pngs_last_row_is_not_read(driver, interlaced):
    """Or the wrong checksum at its end would be an error."""
    rows = png_rows(np.array(STORED), 8, interlaced) + random.Random(0).randbytes(50_000)
    file = bytearray(png_file(7, 5, rows, interlaced=interlaced))
    file[-13] ^= 1
    assert_as_pillow(driver, bytes(file))


def test_a_jpegs_scans_are_limited(driver):
    file = encode(Image.new("L", (64, 64)), "JPEG", progressive=True)
    scans, last = file.count(b"\xff\xda"), file[file.rindex(b"\xff\xda") : -2]
    assert_as_pillow(driver, file[:-2] + last * (100 - scans) + file[-2:])
    with pytest.raises(Refused, match="more than 100 scans"):
        driver.decode(file[:-2] + last * (101 - scans) + file[-2:])


def test_a_jpeg_with_arithmetic_coding_is_refused(driver):
    with pytest.raises(Refused, match="arithmetic coding"):
        driver.size(encode(STORED, "JPEG").replace(b"\xff\xc0", b"\xff\xc9"))


def test_a_pngs_long_chunk_is_passed_over(driver):
    assert_as_pillow(driver, png_file(7, 5, ROWS, before=png_chunk(b"mkBT", bytes(9 << 20))))


def test_a_million_segments_of_metadata(driver):
    """With a cost by the square of their number, this would not end."""
    file = encode(STORED, "JPEG", 6)
    padded = file[:2] + b"\xff\xe1\0\2" * 1_000_000 + file[2:]
    np.testing.assert_array_equal(driver.decode(padded), load(file))
    assert peak_bytes(driver) < SMALL


@pytest.mark.parametrize(("number", "name"), [(0, "bilinear"), (1, "bicubic"), (2, "lanczos")])
def test_resizing_gives_torchvisions_bytes(driver, number, name):
    draw = random.Random(name)
    cases = [[round(300 ** draw.random()) for _ in range(4)] for _ in range(150)]
    cases += [[40, 30, 40, 77], [40, 30, 13, 30], [40, 30, 40, 30], [64, 64, 128, 16]]
    cases += [[9000, 2, 3, 5], [2, 9000, 5, 3], [3, 2, 2000, 700], [1000, 700, 512, 512]]
    mode = functional.InterpolationMode(name)
    for old_width, old_height, width, height in cases:
        picture = drawing(old_width, old_height)
        planes = torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous()
        expected = functional.resize(planes, [height, width], mode).permute(1, 2, 0)
        file = encode(picture, compress_level=0)
        pixels = driver.decode(file, filter=number, width=width, height=height)
        np.testing.assert_array_equal(pixels, expected, f"{picture.size} to {width, height}")
