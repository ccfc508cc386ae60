"""Validation and downscaling of images. Call `normalize_image` through `run_decoder`."""

import io
import math
import re

lazy from PIL import ExifTags, Image, ImageOps

from tools.errors import ToolError
from tools.files.decoder_process import compute_memory_limit

# The API's limit in pixels for a request with more than 20 images, which any run may reach.
MAX_OUTPUT_DIMENSION = 2000
# Twenty images of this size fit in one request.
MAX_OUTPUT_BYTES = 1_000_000
MAX_PIXELS = 64_000_000
MAX_DIMENSION = 100_000
# Sufficient for a WebP photo of 12 million pixels, however well it compresses.
BASE_MEMORY_BYTES = 200_000_000
# For downscaling and encoding, in addition to the decoded image.
OUTPUT_MEMORY_BYTES = 60_000_000
# Each scan of a progressive JPEG is a pass over all pixels, and needs only a few bytes. Encoders write about 10.
MAX_JPEG_SCANS = 100
JPEG_SCAN_HEADER_PATTERN = re.compile(rb"\xff\xda\x00(?:\x08\x01|\x0a\x02|\x0c\x03|\x0e\x04)")
OUTPUT_ROWS_PER_STRIP = 100


def normalize_image(name: str, data: bytes, media_type: str) -> tuple[str, bytes]:
    """Return (`media_type`, `data`), re-encoded as WebP if the image exceeds a limit or has an EXIF orientation."""
    image = _open_image(name, data)
    original_dimension = max(image.size)
    scale = min(1, MAX_OUTPUT_DIMENSION / original_dimension)
    output_size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    # A JPEG is decoded at a half, a quarter or an eighth of its size, if that is at least `output_size`.
    image.draft(None, output_size)
    image.load()
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if is_upright and original_dimension <= MAX_OUTPUT_DIMENSION and len(data) <= MAX_OUTPUT_BYTES:
        return media_type, data
    output_image = _resize_in_strips(image, output_size)
    output_image.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    del image
    ImageOps.exif_transpose(output_image, in_place=True)
    while True:
        output_image.save(output_buffer := io.BytesIO(), "WEBP", quality=85, method=0)
        if len(output_buffer.getbuffer()) <= MAX_OUTPUT_BYTES:
            return "image/webp", output_buffer.getvalue()
        output_image.thumbnail((max(output_image.size) * 3 // 4,) * 2)


def _open_image(name: str, data: bytes) -> Image.Image:
    """Parse the header of `data`. Raise ToolError if decoding its pixels would exceed a limit."""
    size_error = ToolError(f"{name} is too large: the limit is {MAX_PIXELS:,} pixels, and {MAX_DIMENSION:,} a side.")
    try:
        image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP"])
    except Image.DecompressionBombError:
        raise size_error from None
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_DIMENSION:
        raise size_error
    if image.info.get("progressive") and len(JPEG_SCAN_HEADER_PATTERN.findall(data)) > MAX_JPEG_SCANS:
        raise ToolError(f"{name} is too large: the limit for a progressive JPEG is {MAX_JPEG_SCANS} scans.")
    memory_limit = compute_memory_limit(len(data), BASE_MEMORY_BYTES)
    if image.width * image.height * _estimate_bytes_per_pixel(image) > memory_limit:
        raise ToolError(
            f"{name} is too large: its {image.width:,} × {image.height:,} pixels need more than the "
            f"{memory_limit // 10**6:,} MB of memory that a file of {len(data):,} bytes may take. Scale it down."
        )
    return image


def _estimate_bytes_per_pixel(image: Image.Image) -> float:
    if image.format == "WEBP":
        return 16  # libwebp's two canvases, and Pillow's two copies
    if components := getattr(image, "layer", None):
        # A baseline JPEG is downscaled while it is decoded. A progressive one buffers 2 bytes for each sample.
        sample_counts = [horizontal * vertical for _, horizontal, vertical, _ in components]
        return 1 + (2 * sum(sample_counts) / max(sample_counts) if image.info.get("progressive") else 0)
    return {"1": 1, "L": 1, "P": 1, "I;16": 2}.get(image.mode, 4)


def _resize_in_strips(image: Image.Image, output_size: tuple[int, int]) -> Image.Image:
    """Return `image` as RGB or RGBA in `output_size`. Converting it whole would make several full-size copies."""
    output_image = Image.new("RGBA" if image.has_transparency_data else "RGB", output_size)
    row_ratio = image.height / output_image.height
    # The bicubic filter reads two output rows beyond each edge of a strip.
    margin = math.ceil(2 * row_ratio) + 1
    for output_top in range(0, output_image.height, OUTPUT_ROWS_PER_STRIP):
        row_count = min(OUTPUT_ROWS_PER_STRIP, output_image.height - output_top)
        top, bottom = output_top * row_ratio, min(image.height, (output_top + row_count) * row_ratio)
        crop_top = max(0, int(top) - margin)
        strip = image.crop((0, crop_top, image.width, min(image.height, int(bottom) + margin)))
        if strip.mode == "I;16":
            strip = strip.point(lambda pixel_value: pixel_value / 256)  # converting would clip it to white
        source_box = (0, top - crop_top, image.width, bottom - crop_top)
        resized_strip = strip.convert(output_image.mode).resize((output_image.width, row_count), box=source_box)
        output_image.paste(resized_strip, (0, output_top))
    return output_image
