"""Conversion of PDFs and images to content blocks.

A transcript is append-only, so one block that the API rejects would fail the run permanently. Each file is
therefore validated first, in a decoder process.
"""

import base64
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from pypdf import PdfReader, PdfWriter

from tools.errors import ToolError
from tools.files import images
from tools.files.decoder_process import run_decoder
from tools.results import MAX_MEDIA_CHARACTERS, sanitize_text

PDF_MEDIA_TYPE = "application/pdf"
MEDIA_SIGNATURES = {
    PDF_MEDIA_TYPE: rb"(?:\xef\xbb\xbf)?\s{0,64}%PDF-\d",
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
# The largest file that fits in one tool result as base64, with a margin for the block's other fields.
MAX_BLOCK_BYTES = MAX_MEDIA_CHARACTERS * 3 // 4 - 50_000
# A request is limited to 32 MB, and base64 adds a third.
MAX_PDF_BYTES = 20_000_000
MAX_PDF_PAGES = 600
MAX_PDF_PAGES_PER_RESULT = 20

Block = dict[str, Any]


def detect_media_type(data: bytes) -> str | None:
    return next(
        (media_type for media_type, signature in MEDIA_SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None
    )


def build_media_block(name: str, data: bytes) -> Block | None:
    """Return the content block for `data` if its signature is that of a PDF or an image, or else None."""
    if (media_type := detect_media_type(data)) is None:
        return None
    if media_type != PDF_MEDIA_TYPE:
        return build_image_block(name, data, media_type)
    if len(data) > MAX_PDF_BYTES:
        raise ToolError(f"{name} is too large: {len(data):,} bytes exceeds the PDF limit of {MAX_PDF_BYTES:,} bytes.")
    if not 0 < (page_count := run_decoder(_count_pdf_pages, name, data)) <= MAX_PDF_PAGES:
        raise ToolError(f"{name} has {page_count:,} pages, but a PDF must have 1 to {MAX_PDF_PAGES} pages.")
    return _build_document_block(name, data)


def build_image_block(name: str, data: bytes, media_type: str) -> Block:
    memory_bytes = images.BASE_MEMORY_BYTES + images.OUTPUT_MEMORY_BYTES
    media_type, data = run_decoder(_decode_image, name, data, media_type, base_memory_bytes=memory_bytes)
    return {"type": "image", "source": _build_base64_source(media_type, data)}


def build_pdf_pages_block(name: str, data: bytes, start: int, limit: int) -> tuple[Block, int, int]:
    """Extract up to `limit` pages of the PDF `data`, from page `start`, within MAX_BLOCK_BYTES.

    Return (content block, last page number, total page count).
    """
    pages_data, last_page_number, total_page_count = run_decoder(_extract_pdf_pages, name, data, start, limit)
    return _build_document_block(name, pages_data), last_page_number, total_page_count


def _count_pdf_pages(name: str, data: bytes) -> int:
    with _open_pdf(name, data) as reader:
        return len(reader.pages)


def _extract_pdf_pages(name: str, data: bytes, start: int, limit: int) -> tuple[bytes, int, int]:
    with _open_pdf(name, data) as reader:
        if start > (total_page_count := len(reader.pages)):
            raise ToolError(f"start={start} is out of range: {name} has only {total_page_count:,} pages.")
        page_count = min(limit, MAX_PDF_PAGES_PER_RESULT, total_page_count - start + 1)
        if page_count == total_page_count and len(data) <= MAX_BLOCK_BYTES:
            return data, total_page_count, total_page_count
        while page_count:
            writer, output_buffer = PdfWriter(), io.BytesIO()
            writer.append(reader, pages=(start - 1, start - 1 + page_count), import_outline=False)
            writer.write(output_buffer)
            if len(output_buffer.getbuffer()) <= MAX_BLOCK_BYTES:
                return output_buffer.getvalue(), start - 1 + page_count, total_page_count
            page_count //= 2
    raise ToolError(f"Page {start} of {name} is too large: it exceeds the limit of {MAX_BLOCK_BYTES:,} bytes.")


def _build_document_block(name: str, data: bytes) -> Block:
    return {
        "type": "document",
        "source": _build_base64_source(PDF_MEDIA_TYPE, data),
        "title": sanitize_text(name)[-255:],
    }


def _build_base64_source(media_type: str, data: bytes) -> Block:
    return {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}


def _decode_image(name: str, data: bytes, media_type: str) -> tuple[str, bytes]:
    with _translate_decoder_errors(name, "image"):
        return images.normalize_image(name, data, media_type)


@contextmanager
def _open_pdf(name: str, data: bytes) -> Iterator[PdfReader]:
    with _translate_decoder_errors(name, "PDF"):
        reader = PdfReader(io.BytesIO(data))
        if reader.is_encrypted:
            raise ToolError(f"{name} is encrypted, and encrypted PDFs are not supported. Remove the encryption.")
        yield reader


@contextmanager
def _translate_decoder_errors(name: str, file_type: str) -> Iterator[None]:
    try:
        yield
    except ToolError, MemoryError:
        raise
    except Exception as error:  # decoders raise many exception types for a corrupt file
        raise ToolError(f"{name} is a damaged {file_type} file, or expands too much to be decoded.") from error
