"""Tests of `read_file`, `list_files` and `search_files`."""

import base64
import datetime
import io
import re

import openpyxl
import pytest
from PIL import ExifTags, Image
from pypdf import PdfReader, PdfWriter

from tests.tools.call_helpers import call_tool
from tools import ToolError
from tools.builtin.files import list_files, read_file, search_files
from tools.results import build_result_content

NORMALIZED_CSV = 'order,city,amount\n1,São Paulo,12.5\n2,"Zürich, Süd",1234.75\n3,Besançon,-7\n'
SEMICOLON_CSV = "order;city;amount\n1;São Paulo;12,5\n2;Zürich, Süd;1.234,75\n3;Besançon;-7\n"
ROWS = [["order", "city", "amount"], [1, "São Paulo", 12.5], [2, "Zürich, Süd", 1234.75], [3, "Besançon", -7]]


@pytest.fixture
def file_reader(tool_context):
    def write_and_read_file(name, data=None, **raw_arguments):
        if data is not None:
            (tool_context.workspace / name).write_bytes(data.encode() if isinstance(data, str) else data)
        result_content = build_result_content(call_tool(read_file, tool_context, path=name, **raw_arguments))
        return result_content.split("\n\n", 1) if isinstance(result_content, str) else result_content

    return write_and_read_file


def serialize_document(document, method_name="save", **options):
    getattr(document, method_name)(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    del workbook["Sheet"]
    return serialize_document(workbook)


def test_pagination_returns_complete_text(file_reader):
    text = "".join(f"line {index}\n" for index in range(2500)) + "x" * 150_000 + "\nend\x0cstill the end"
    heading, combined_text = file_reader("long.txt", text)
    assert heading == "long.txt: lines 1 to 2000 of 2502. For more, use start=2001."
    while next_arguments := re.findall(r"(start|offset)=(\d+)", heading):
        heading, page_text = file_reader("long.txt", **{name: int(value) for name, value in next_arguments})
        combined_text += page_text
    assert combined_text == text
    with pytest.raises(ToolError, match="only 2502 lines"):
        file_reader("long.txt", start=2503)


@pytest.mark.parametrize(
    "data",
    [
        NORMALIZED_CSV,
        NORMALIZED_CSV.replace("\n", "\r"),
        NORMALIZED_CSV.replace("\n", ",,\r\n\r\n"),
        "Refunds, March\n\nExported:,2026-03-31\n" + NORMALIZED_CSV,
        SEMICOLON_CSV.encode("utf-8-sig"),
        SEMICOLON_CSV.replace("\n", "\r\n").encode("cp1252"),
        SEMICOLON_CSV.replace(";", "\t").encode("utf-16"),
        "sep=;\n" + SEMICOLON_CSV,
        "Refunds;;\n;;\n" + SEMICOLON_CSV,
        build_workbook(Refunds=ROWS),
    ],
    ids=range(10),
)
def test_table_formats_normalize_to_same_rows(file_reader, data):
    heading, rows = file_reader("refunds.csv", data)
    assert (heading.splitlines()[0], rows) == ("refunds.csv: 3 rows.", NORMALIZED_CSV)


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ("amount\n12,5\n3,25\n", "amount\n12.5\n3.25\n"),
        ("name\na\nb|c\nd\n", "name\na\nb|c\nd\n"),
        (",total\na,1\nb,2\n", ",total\na,1\nb,2\n"),
        ("a,b\n007,1.10\n1,2,3\n4\n", "a,b\n007,1.10\n1,2,3\n4,\n"),
        ('a,b\n"two\r\nlines",2\n', 'a,b\n"two\nlines",2\n'),
        ("", ""),
    ],
)
def test_irregular_tables_keep_all_values(file_reader, text, expected_rows):
    assert file_reader("table.csv", text)[1] == expected_rows


@pytest.mark.parametrize(("encoding", "city"), [("cp1255", "ירושלים"), ("cp1251", "Москва"), ("cp1254", "Şanlıurfa")])
def test_windows_code_pages_are_detected(file_reader, encoding, city):
    text = "order,city\n" + "1,none\n" * 40_000 + f"2,{city}\n"
    assert file_reader("cities.csv", text.encode(encoding), start=40_001)[1] == f"order,city\n2,{city}\n"


def test_table_ambiguities_and_parse_errors_are_reported(file_reader):
    heading, rows = file_reader("doubt.csv", "Title\na;b\nx;1,234\ny;5\n")
    assert "1,234 may mark thousands or decimals" in heading
    assert "Above the header: Title" in heading
    assert rows == 'a,b\nx,"1,234"\ny,5\n'
    with pytest.raises(ToolError, match="line 2: a quotation mark is never closed"):
        file_reader("open.csv", 'a,b\n1,"x\n2,y\n')
    assert file_reader("open.csv", as_text=True)[1] == 'a,b\n1,"x\n2,y\n'


def test_workbook_defaults_to_data_sheet_and_lists_sheets(file_reader, tool_context):
    other_rows = [["day", "paid", "sum", "error"], [datetime.date(2026, 3, 4), True, 0.1 + 0.2, "#N/A"]]
    workbook_bytes = build_workbook(
        Cover=[["Report"]], Refunds=[["Title"], [], *([None, *row] for row in ROWS)], Other=other_rows
    )
    heading, rows = file_reader("book.xlsx", workbook_bytes)
    assert rows == NORMALIZED_CSV
    assert "'Refunds' (3 rows), 'Other' (1 row)" in heading
    heading, rows = file_reader("book.xlsx", sheet="other")
    assert rows == "day,paid,sum,error\n2026-03-04,TRUE,0.3,\n"
    assert "hold an error" in heading
    assert file_reader("book.xlsx", start=3)[1] == "order,city,amount\n3,Besançon,-7\n"
    assert "book.xlsx, sheet 'Refunds', row 3: 3,Besançon" in call_tool(search_files, tool_context, query="BESANÇON")
    with pytest.raises(ToolError, match="Its sheets: 'Cover'"):
        file_reader("book.xlsx", sheet="absent")


def test_oversized_or_corrupt_workbook_is_rejected(file_reader):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    with pytest.raises(ToolError, match="too large"):
        file_reader("sparse.xlsx", serialize_document(workbook))
    with pytest.raises(ToolError, match="damaged"):
        file_reader("cut.xlsx", build_workbook(Refunds=ROWS)[:500])


def test_images_and_pdfs_are_returned_as_content_blocks(file_reader):
    png_bytes = serialize_document(Image.new("RGB", (8, 8)), format="PNG")
    image_source = file_reader("picture.dat", png_bytes)[1]["source"]
    assert (image_source["media_type"], base64.b64decode(image_source["data"])) == ("image/png", png_bytes)
    writer = PdfWriter()
    for page_width in range(1, 26):
        writer.add_blank_page(page_width, 100)
    heading, document = file_reader("long.pdf", serialize_document(writer, "write"), start=21)
    assert heading["text"] == "long.pdf: pages 21 to 25 of 25."
    pages = PdfReader(io.BytesIO(base64.b64decode(document["source"]["data"]))).pages
    assert [page_text.mediabox.width for page_text in pages] == [21, 22, 23, 24, 25]


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"%PDF-1.4 no more", "damaged PDF"), (b"\x89PNG\r\n\x1a\nxx", "damaged image"), (b"\0\xff", "is not text")],
)
def test_corrupt_or_binary_file_is_rejected(file_reader, data, message):
    with pytest.raises(ToolError, match=message):
        file_reader("file", data)


def test_list_filters_by_pattern_and_search_reports_omissions(tool_context):
    (tool_context.workspace / "sub").mkdir()
    (tool_context.workspace / "sub/many.txt").write_text("a.c\nabc\n" * 101)
    (tool_context.workspace / "binary").write_bytes(b"\0")
    assert call_tool(list_files, tool_context, pattern="*.TXT").endswith("1 file.\n\nsub/many.txt (808 bytes)\n")
    search_output = call_tool(search_files, tool_context, query="A.C")
    assert "there are more" in search_output
    assert "Could not be searched (1): binary" in search_output
    assert search_output.endswith("sub/many.txt, line 199: a.c")


def test_image_is_rotated_by_exif_and_downscaled(file_reader):
    def read_image(data):
        return Image.open(io.BytesIO(base64.b64decode(file_reader("photo", data)[1]["source"]["data"])))

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    jpeg_bytes = serialize_document(Image.new("RGB", (4000, 600)), format="JPEG", exif=exif) + bytes(6_000_000)
    assert read_image(jpeg_bytes).size == (300, 2000)
    grayscale_image = read_image(serialize_document(Image.new("I;16", (9000, 9), 0x4000), format="PNG"))
    assert (grayscale_image.size, grayscale_image.getpixel((0, 0))[0]) == ((2000, 2), pytest.approx(0x40, abs=3))
    assert read_image(serialize_document(Image.new("LA", (2001, 9)), format="PNG")).getpixel((0, 0))[3] == 0
