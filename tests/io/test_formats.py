"""The same anatomy gives the same finding, however it was saved."""

import struct
import zlib

import cv2
import gdcm
import numpy as np
import pytest
import tifffile
from helpers import build_dicom, generate_head, save_dicom, save_figshare, save_nifti
from PIL import Image
from pydicom import uid

from tumorscope.io.readers import read_file
from tumorscope.transforms.preprocessing import find_nth_smallest
from tumorscope.utils.errors import InputError

PIXELS, MASK = generate_head()
PIXELS_16_BIT = PIXELS.astype(np.uint16) * 16
SQUARE = {"PixelSpacing": [1, 1]}


def build_pillow_writer(mode="L", image_format="PNG", pixels=PIXELS, **options):
    return lambda path: Image.fromarray(pixels).convert(mode).save(path, image_format, **options)


def build_opencv_writer(suffix, pixels):
    return lambda path: path.write_bytes(cv2.imencode(suffix, pixels)[1].tobytes())


def build_tiff_writer(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def write_tiff_with_thumbnail(path):
    tifffile.imwrite(path, PIXELS)
    tifffile.imwrite(path, PIXELS[::8, ::8], append=True)


def build_dicom_writer(pixels, **tags):
    return lambda path: save_dicom(path, build_dicom(pixels, **SQUARE, **tags))


def build_compressed_dicom_writer(syntax):
    def write(path):
        save_dicom(path, build_dicom(PIXELS_16_BIT, **SQUARE))
        reader, change, writer = (
            gdcm.ImageReader(),
            gdcm.ImageChangeTransferSyntax(),
            gdcm.ImageWriter(),
        )
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()

    return write


def write_dicom_without_preamble(path):
    dataset = build_dicom(PIXELS_16_BIT, **SQUARE)
    del dataset.file_meta
    dataset.save_as(path, implicit_vr=True)


def build_rotation_exif():
    (exif := Image.Exif())[0x0112] = 6
    return exif


def write_nifti_slice(path):
    saved = save_nifti(path.with_suffix(".nii"), PIXELS.T[..., None], np.diag([-1, -1, 1, 1]))
    saved.rename(path)


WRITERS = {
    "rgb": build_pillow_writer("RGB"),
    "rgba": build_pillow_writer("RGBA"),
    "gray alpha": build_pillow_writer("LA"),
    "palette": build_pillow_writer("P"),
    "bmp": build_pillow_writer(image_format="BMP"),
    "webp": build_pillow_writer(image_format="WEBP", lossless=True),
    "tiff": build_pillow_writer(image_format="TIFF", compression="tiff_lzw"),
    "cmyk": build_pillow_writer("CMYK", "TIFF"),
    "exif": build_pillow_writer(pixels=np.rot90(PIXELS), exif=build_rotation_exif()),
    "exif tiff": build_pillow_writer(
        image_format="TIFF", pixels=np.rot90(PIXELS), exif=build_rotation_exif()
    ),
    "16-bit exif": build_pillow_writer(
        "I;16", pixels=np.rot90(PIXELS_16_BIT), exif=build_rotation_exif()
    ),
    "black margins": build_pillow_writer(pixels=np.pad(PIXELS, ((90, 10), (200, 0)))),
    "white margins": build_pillow_writer(
        pixels=np.pad(PIXELS, ((90, 10), (200, 0)), constant_values=255)
    ),
    "16-bit white margins": build_opencv_writer(
        ".png", np.pad(PIXELS_16_BIT, 50, constant_values=65535)
    ),
    "16-bit png": build_opencv_writer(".png", PIXELS_16_BIT),
    "16-bit rgb png": build_opencv_writer(".png", np.dstack([PIXELS_16_BIT] * 3)),
    "16-bit rgb tiff": build_opencv_writer(".tif", np.dstack([PIXELS_16_BIT] * 3)),
    "white is zero": lambda path: tifffile.imwrite(
        path, 65535 - PIXELS_16_BIT, photometric="miniswhite"
    ),
    "float32": lambda path: tifffile.imwrite(path, np.float32(PIXELS / 255)),
    "float64": lambda path: tifffile.imwrite(path, PIXELS / 40 - 2),
    "float16": build_tiff_writer(np.float16(PIXELS / 255)),
    "planar 16-bit": build_tiff_writer(
        np.stack([PIXELS_16_BIT] * 3), photometric="rgb", planarconfig="separate"
    ),
    "8-bit zstd": build_tiff_writer(PIXELS, compression="zstd"),
    "16-bit zstd": build_tiff_writer(PIXELS_16_BIT, compression="zstd", predictor=True),
    "tiled": build_tiff_writer(PIXELS_16_BIT, tile=(48, 48), bigtiff=True, byteorder=">"),
    "tiff with thumbnail": write_tiff_with_thumbnail,
    "gif": build_pillow_writer(image_format="GIF"),
    "jp2": build_pillow_writer(image_format="JPEG2000"),
    "pgm": build_pillow_writer(image_format="PPM"),
    "16-bit pgm": build_opencv_writer(".pgm", PIXELS_16_BIT),
    "tga": build_pillow_writer(image_format="TGA"),
    "dicom": build_dicom_writer(PIXELS_16_BIT),
    "dicom without preamble": write_dicom_without_preamble,
    "signed": build_dicom_writer(PIXELS_16_BIT.astype(np.int16) - 2000),
    "rescaled": build_dicom_writer(4080 - PIXELS_16_BIT, RescaleSlope=-0.5, RescaleIntercept=7),
    "monochrome1": build_dicom_writer(
        4080 - PIXELS_16_BIT, PhotometricInterpretation="MONOCHROME1"
    ),
    "monochrome1 inverse": build_dicom_writer(
        4080 - PIXELS_16_BIT,
        PhotometricInterpretation="MONOCHROME1",
        PresentationLUTShape="INVERSE",
    ),
    "upside down": build_dicom_writer(
        PIXELS_16_BIT[::-1], ImageOrientationPatient=[1, 0, 0, 0, -1, 0]
    ),
    "rle": build_compressed_dicom_writer(uid.RLELossless),
    "jpeg lossless": build_compressed_dicom_writer(uid.JPEGLosslessSV1),
    "jpeg-ls": build_compressed_dicom_writer(uid.JPEGLSLossless),
    "jpeg 2000": build_compressed_dicom_writer(uid.JPEG2000Lossless),
    "nifti": write_nifti_slice,
    "figshare": lambda path: save_figshare(path, PIXELS_16_BIT, MASK, 2, "1"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_lossless_format_gives_the_same_pixels(tmp_path, name):
    WRITERS[name](path := tmp_path / "misnamed.JPG")
    pixels = read_file(path).slices[0].astype(float)
    if "margins" in name:
        pixels = pixels[50:-50, 50:-50] if "16" in name else pixels[90:-10, 200:]
    expected = (PIXELS - PIXELS.min()) / np.ptp(PIXELS)
    assert (pixels - pixels.min()) / np.ptp(pixels) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", [name for name in WRITERS if "margins" in name])
def test_margins_do_not_change_the_finding(model, tmp_path, name):
    WRITERS[name](path := tmp_path / "a.png")
    expected, found = model.predict(PIXELS), model.predict(path)
    assert found.label == expected.label == "glioma", found.message
    assert found.probabilities == pytest.approx(expected.probabilities, abs=0.02)
    assert found.lesions[0].area_px == pytest.approx(expected.lesions[0].area_px, rel=0.02)


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_an_error_that_names_it(tmp_path, name):
    WRITERS[name](path := tmp_path / "truncated")
    content = path.read_bytes()
    for length in (0, 40, 200, len(content) // 2):
        path.write_bytes(content[:length])
        with pytest.raises(InputError) as raised:
            read_file(path)
        assert raised.value.path == str(path)


@pytest.mark.parametrize("name", WRITERS)
def test_damaged_bytes_give_finite_pixels_or_an_input_error(tmp_path, name):
    WRITERS[name](path := tmp_path / "damaged")
    content, rng = np.fromfile(path, np.uint8), np.random.default_rng(0)
    for _ in range(10):
        damaged = content.copy()
        damaged[rng.integers(min(len(content), 1200), size=4)] = rng.integers(256, size=4)
        damaged.tofile(path)
        try:
            assert np.isfinite(read_file(path).slices).all()
        except InputError as error:
            assert error.path == str(path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_tiff_is_oriented_as_opencv_orients_it(tmp_path, orientation):
    tag = (274, "H", 1, orientation)
    tifffile.imwrite(path := tmp_path / "a.tif", PIXELS_16_BIT[:100], extratags=[tag])
    expected = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH)
    assert np.array_equal(read_file(path).slices[0], expected)


def test_avif_is_read(tmp_path):
    build_pillow_writer(image_format="AVIF", quality=95)(path := tmp_path / "a")
    assert np.abs(read_file(path).slices[0] - PIXELS.astype(int)).mean() < 2


def write_tiff_by_page(path, stack):
    for pixels in stack:
        tifffile.imwrite(path, pixels, append=True)


def write_frames(path, stack):
    first, *others = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=others)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tif", tifffile.imwrite),
        ("a.tif", write_tiff_by_page),
        ("a.tif", lambda path, stack: tifffile.imwrite(path, stack, truncate=True)),
        *((f"a.{suffix}", write_frames) for suffix in ("tif", "gif", "png", "webp")),
    ],
)
def test_a_stack_is_never_read_as_its_first_image(tmp_path, name, write):
    write(path := tmp_path / name, np.stack([np.roll(PIXELS, shift) for shift in range(5)]))
    with pytest.raises(InputError, match=r"several (pages|frames) and no geometry"):
        read_file(path)
    path.write_bytes(path.read_bytes()[: min(PIXELS.size + 400, path.stat().st_size // 2)])
    with pytest.raises(InputError):
        read_file(path)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"exif": build_rotation_exif()}])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_is_read_whole_or_not_at_all(tmp_path, mode, options):
    pixels = np.rot90(PIXELS) if "exif" in options else PIXELS
    build_pillow_writer(mode, "JPEG", pixels, quality=98, **options)(path := tmp_path / "a.png")
    assert np.abs(read_file(path).slices[0] - PIXELS.astype(int)).mean() < 1.5
    content = path.read_bytes()
    for length in (300, len(content) // 2, len(content) - 200):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cut short"):
            read_file(path)


def test_boxes_are_in_the_pixels_as_displayed(model, tmp_path):
    x0, y0, x1, y1 = model.predict(PIXELS).lesions[0].bbox
    for name, box in {
        "exif": [x0, y0, x1, y1],
        "white margins": [x0 + 200, y0 + 90, x1 + 200, y1 + 90],
        "upside down": [x0, 128 - y1, x1, 128 - y0],
    }.items():
        WRITERS[name](path := tmp_path / name)
        assert model.predict(path).lesions[0].bbox == box


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    build_pillow_writer()(path := tmp_path / "huge.png")
    for side in (9000, 90000):
        content = bytearray(path.read_bytes())
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        path.write_bytes(content)
        with pytest.raises(InputError, match="past the limit"):
            read_file(path)


@pytest.mark.parametrize("seed", range(20))
def test_a_low_rank_is_exact_with_ties_and_patterns(seed):
    rng = np.random.default_rng(seed)
    values = np.float32(rng.integers(rng.integers(1, 500), size=rng.integers(32, 3000)))
    values[::9] += rng.choice([-1000, 0, 1000])
    ranks = range(len(values) // 10)
    assert [find_nth_smallest(values, rank) for rank in ranks] == np.sort(values)[ranks].tolist()
