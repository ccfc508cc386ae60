"""Builders of small files that expand when they are decoded, and of ordinary large files."""

import io
import struct
import zipfile
import zlib

import openpyxl
from PIL import Image

SPREADSHEET_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def build_image(mode, size, image_format, **options):
    Image.new(mode, size).save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def build_blank_png(width, height, color_type=6, bit_depth=8):
    """Return a PNG without allocating its pixels. `color_type` is 6 for RGBA and 0 for grayscale."""

    def build_chunk(chunk_type, content):
        return (
            struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", zlib.crc32(chunk_type + content))
        )

    row = bytes(1 + width * (4 if color_type == 6 else 1) * bit_depth // 8)
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    pixel_data = b"".join(compressor.compress(row) for _ in range(height)) + compressor.flush()
    header = struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(build_chunk, (b"IHDR", b"IDAT", b"IEND"), (header, pixel_data, b""), strict=True)
    )


def build_jpeg_with_repeated_scans(scan_count):
    data = build_image("L", (2000, 2000), "JPEG", progressive=True)
    return data[:-2] + data[data.rindex(b"\xff\xda") : -2] * scan_count + data[-2:]


def build_animated_webp(canvas_dimension):
    data = build_image("RGB", (8, 8), "WEBP", save_all=True, append_images=[Image.new("RGB", (8, 8), "red")])
    return data[:24] + (canvas_dimension - 1).to_bytes(3, "little") * 2 + data[30:]


def build_xlsx(rows_xml, shared_string="a"):
    """Return a workbook whose only sheet has `rows_xml`, and whose only shared string is `shared_string`."""
    openpyxl.Workbook().save(template_buffer := io.BytesIO())
    with zipfile.ZipFile(template_buffer) as template:
        documents = {name: template.read(name) for name in template.namelist()} | {
            "xl/worksheets/sheet1.xml": (
                f'<worksheet xmlns="{SPREADSHEET_NAMESPACE}"><sheetData>{rows_xml}</sheetData></worksheet>'
            ),
            "xl/sharedStrings.xml": f'<sst xmlns="{SPREADSHEET_NAMESPACE}"><si><t>{shared_string}</t></si></sst>',
        }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, document in documents.items():
            archive.writestr(name, document)
    return buffer.getvalue()


def build_sparse_xlsx(column_name, row_number):
    return build_xlsx(
        f'<row r="1"><c r="A1"><v>1</v></c></row>'
        f'<row r="{row_number}"><c r="{column_name}{row_number}"><v>1</v></c></row>'
    )


def build_pdf_with_object_stream(catalog_entries):
    """Return a one-page PDF whose catalog, with `catalog_entries`, is in a compressed object stream."""
    stream = zlib.compress(b"1 0 <</Type/Catalog/Pages 2 0 R" + catalog_entries + b">>")
    bodies = [
        b"<</Type/Pages/Count 1/Kids[3 0 R]>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]>>",
        b"<</Type/ObjStm/N 1/First 4/Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (len(stream), stream),
    ]
    data, entries = b"%PDF-1.5\n", struct.pack(">BIBBIB", 0, 0, 0, 2, 4, 0)
    for object_number, body in enumerate(bodies, 2):
        entries += struct.pack(">BIB", 1, len(data), 0)
        data += b"%d 0 obj\n%s\nendobj\n" % (object_number, body)
    xref_dictionary = b"<</Type/XRef/Size 5/W[1 4 1]/Root 1 0 R/Length %d>>" % len(entries)
    return data + b"5 0 obj\n%sstream\n%s\nendstream\nendobj\nstartxref\n%d\n%%%%EOF\n" % (
        xref_dictionary,
        entries,
        len(data),
    )
