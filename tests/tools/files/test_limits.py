"""Tests of the memory, time and concurrency limits on reading files."""

import base64
import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image, ImageChops

from tests.support.mock_api import PROJECT_DIRECTORY
from tests.tools.call_helpers import call_tool
from tests.tools.files import expanding_files
from tools import ToolError
from tools.builtin.files import read_file, search_files
from tools.files import decoder_process, images, reader
from tools.files.slots import SlotPool
from tools.mcp import content

WIDE_CSV = b"a," * 50_000 + b"\n" + b"1\n" * 50_000
SHARED_STRING_ROW = '<row><c t="s"><v>0</v></c></row>'
MAX_RESIDENT_MEGABYTES = 250
# Reads each file of a directory under a memory cap. Prints the results, and the peak memory of any one process.
READER_SCRIPT = """
import json, pathlib, resource, sys
from tests.tools.call_helpers import call_tool
from tools import ToolContext, ToolError
from tools.builtin.files import read_file

resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
directory, results = pathlib.Path(sys.argv[1]), {}
for path in directory.iterdir():
    try:
        result = call_tool(read_file, ToolContext(directory, "key"), path=path.name)
        results[path.name] = result[:200] if isinstance(result, str) else result[0]["text"]
    except ToolError as error:
        results[path.name] = str(error)
# This process's own ru_maxrss would include that of the test process, from which it was forked.
own_kilobytes = int(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
print(json.dumps([results, max(own_kilobytes, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) // 1000]))
"""


def assert_results_under_memory_cap(directory, cases):
    for name, (data, _) in cases.items():
        (directory / name).write_bytes(data)
    output = subprocess.check_output([sys.executable, "-c", READER_SCRIPT, directory], cwd=PROJECT_DIRECTORY)
    results, peak_megabytes = json.loads(output)
    for name, (_, expected_text) in cases.items():
        assert expected_text in results[name]
    assert peak_megabytes < MAX_RESIDENT_MEGABYTES


def test_small_files_that_expand_are_refused_under_memory_cap(tmp_path):
    cases = {
        "wide.csv": (WIDE_CSV, "50,001 rows of 50,001 columns exceed the limit"),
        "wider.csv": (WIDE_CSV * 2, "as_text=true"),
        "sparse.xlsx": (expanding_files.build_sparse_xlsx("ALL", 4999), "too large"),
        "shared.xlsx": (expanding_files.build_xlsx(SHARED_STRING_ROW * 10_000, "x" * 32_000), "100 MB of memory"),
        "blank.png": (expanding_files.build_blank_png(8000, 8000), "8,000 × 8,000 pixels need more"),
        "tall.png": (expanding_files.build_blank_png(1, 100_001), "100,000 a side"),
        "scans.jpg": (expanding_files.build_jpeg_with_repeated_scans(5000), "100 scans"),
        "animated.webp": (expanding_files.build_animated_webp(5000), "5,000 × 5,000 pixels need more"),
        "stream.pdf": (expanding_files.build_pdf_with_object_stream(b"/X[" + b"[]" * 20_000_000 + b"]"), "expands"),
    }
    assert_results_under_memory_cap(tmp_path, cases)


def test_ordinary_large_files_are_read_under_memory_cap(tmp_path):
    cases = {
        "photo.jpg": (expanding_files.build_image("RGB", (8000, 6000), "JPEG"), "an image"),
        "scan.png": (expanding_files.build_blank_png(8000, 8000, color_type=0, bit_depth=1), "an image"),
        "lines.txt": (b"ab\n" * 15_000_000, "lines 1 to 2000 of 15000000"),
        "orders.csv": (b"order,amount\n" + b"4711,12.50\n" * 50_000, "rows 1 to 2000 of 50000"),
        "plain.pdf": (expanding_files.build_pdf_with_object_stream(b""), "1 page"),
    }
    assert_results_under_memory_cap(tmp_path, cases)


def test_decoder_is_stopped_at_cpu_limit(tool_context, monkeypatch):
    monkeypatch.setattr(decoder_process, "BASE_CPU_SECONDS", 1)
    pdf_data = expanding_files.build_pdf_with_object_stream(b"/X[" + b"%\n" * 10_000_000 + b"]")
    (tool_context.workspace / "slow.pdf").write_bytes(pdf_data)
    with pytest.raises(ToolError, match="1 seconds of CPU time"):
        call_tool(read_file, tool_context, path="slow.pdf")


def test_search_skips_expanding_workbook_and_searches_other_files(tool_context):
    (tool_context.workspace / "sparse.xlsx").write_bytes(expanding_files.build_sparse_xlsx("ALL", 4999))
    (tool_context.workspace / "wide.csv").write_bytes(WIDE_CSV + b"needle\n")
    search_output = call_tool(search_files, tool_context, query="needle")
    assert "Could not be searched (1): sparse.xlsx" in search_output
    assert search_output.endswith("wide.csv, line 50002: needle")


def test_mcp_result_replaces_expanding_and_late_images_with_notes(monkeypatch):
    def convert_image(data):
        item = {"type": "image", "data": base64.b64encode(data).decode()}
        return content.build_result_blocks({"content": [item]}, str)[0]["text"]

    assert "100 scans" in convert_image(expanding_files.build_jpeg_with_repeated_scans(200))
    monkeypatch.setattr(content, "MEDIA_TIMEOUT_SECONDS", -1)
    assert "earlier files took" in convert_image(expanding_files.build_blank_png(8, 8))


def test_resizing_in_strips_equals_resizing_whole_image():
    image = Image.effect_mandelbrot((2211, 2513), (-2, -1, 1, 1), 20).convert("RGB")
    difference = ImageChops.difference(images._resize_in_strips(image, (1760, 2000)), image.resize((1760, 2000)))
    assert max(maximum for _, maximum in difference.getextrema()) <= 1


def test_multi_picture_jpeg_is_downscaled():
    data = expanding_files.build_image(
        "RGB", (4000, 60), "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]
    )
    assert Image.open(io.BytesIO(images.normalize_image("photo", data, "image/jpeg")[1])).size == (2000, 30)


def test_slot_pool_limits_each_owner_and_all_owners():
    pool = SlotPool(slot_count=2, timeout_seconds=0)
    with pool.acquire_slot("a", owner="run 1"):
        with pytest.raises(ToolError, match="b was not read"), pool.acquire_slot("b", owner="run 1"):
            pass
        with pool.acquire_slot("c", owner="run 2"), pytest.raises(ToolError), pool.acquire_slot("d", owner="run 3"):
            pass
    with pool.acquire_slot("e", owner="run 1"), pool.acquire_slot("f", owner="run 3"):
        pass


def test_only_small_plain_text_is_read_without_slot(tool_context, monkeypatch):
    monkeypatch.setattr(reader, "_read_slots", SlotPool(slot_count=0, timeout_seconds=0))
    files = {"small.txt": b"a", "large.txt": bytes(300_000), "a.csv": b"a", "a.pdf": b"%PDF-1", "a.xlsx": b"PK\3\4"}
    for name, data in files.items():
        (tool_context.workspace / name).write_bytes(data)
    assert "Could not be searched (4)" in call_tool(search_files, tool_context, query="a")
    with pytest.raises(ToolError, match="other files were still being read"):
        call_tool(read_file, tool_context, path="a.csv")


def test_concurrent_reads_all_complete(tool_context):
    (tool_context.workspace / "a.csv").write_text("a,b\n1,2\n")
    with ThreadPoolExecutor(32) as executor:
        results = set(executor.map(lambda _: call_tool(read_file, tool_context, path="a.csv"), range(64)))
    assert results == {"a.csv: 1 row.\n\na,b\n1,2\n"}
