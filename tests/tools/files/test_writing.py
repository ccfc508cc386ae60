"""Tests of `write_file`, `edit_file` and `delete_file`."""

import codecs
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.tools.call_helpers import approve_call, build_preview, call_tool, list_preview_parts
from tools import PreviewChanged, ToolError
from tools.builtin.files import delete_file, edit_file, write_file

WRITE_CALLS = [
    (write_file, {"content": "new\n"}),
    (edit_file, {"old_text": "first", "new_text": "1st"}),
    (delete_file, {}),
]


@pytest.fixture
def notes_path(tool_context):
    return tool_context.workspace / "notes.txt"


def test_new_file_is_previewed_in_full_and_created_only_on_execution(tool_context):
    context = replace(tool_context, workspace=tool_context.workspace.with_name("2"))
    raw_arguments = {"path": "./reports//שלום.txt", "content": "İstanbul 🎉\nend"}
    [diff] = list_preview_parts(build_preview(write_file, context, **raw_arguments), "diff")
    assert (diff["path"], diff["action"]) == ("reports/שלום.txt", "create")
    assert diff["lines"] == ["@@ -0,0 +1,2 @@", "+İstanbul 🎉", "+end"]
    assert not context.workspace.exists()
    call_tool(write_file, context, **raw_arguments)
    assert (context.workspace / "reports/שלום.txt").read_bytes() == "İstanbul 🎉\nend".encode()


@pytest.mark.parametrize(("tool", "raw_arguments"), WRITE_CALLS)
def test_change_outside_diff_context_raises_preview_changed(tool_context, notes_path, tool, raw_arguments):
    notes_path.write_text("first\n" + "same\n" * 50 + "last\n")
    execute_call = approve_call(tool, tool_context, path="notes.txt", **raw_arguments)
    notes_path.write_text(modified_text := notes_path.read_text().replace("last", "LAST"))
    with pytest.raises(PreviewChanged):
        execute_call()
    assert notes_path.read_text() == modified_text


@pytest.mark.parametrize(("tool", "raw_arguments"), [WRITE_CALLS[0], WRITE_CALLS[2]])
def test_binary_file_loss_warns_and_changed_bytes_raise_preview_changed(tool_context, notes_path, tool, raw_arguments):
    notes_path.write_bytes(b"\0\1\2")
    preview = build_preview(tool, tool_context, path="notes.txt", **raw_arguments)
    assert "will be lost" in list_preview_parts(preview, "warning")[0]["text"]
    execute_call = approve_call(tool, tool_context, path="notes.txt", **raw_arguments)
    notes_path.write_bytes(b"\0\1\3")
    with pytest.raises(PreviewChanged):
        execute_call()


def test_only_one_concurrent_write_to_same_file_succeeds(tool_context, notes_path):
    approved_calls = [
        approve_call(write_file, tool_context, path="notes.txt", content=str(index)) for index in range(8)
    ]
    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(execute_call) for execute_call in approved_calls]]
    assert sum(isinstance(error, PreviewChanged) for error in errors) == 7
    assert notes_path.read_text() == str(errors.index(None))


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (b"", "cp1252")],
)
def test_encoding_and_line_endings_are_preserved(tool_context, notes_path, bom, encoding, line_ending):
    def encode_text(text):
        return bom + text.replace("\n", line_ending).encode(encoding)

    notes_path.write_bytes(encode_text("Größe\nfalsch\nzurück\n"))
    call_tool(edit_file, tool_context, path="notes.txt", old_text="Größe\nfalsch", new_text="Größe\nist\nschön")
    assert notes_path.read_bytes() == encode_text("Größe\nist\nschön\nzurück\n")
    call_tool(write_file, tool_context, path="notes.txt", content="Grüße\n")
    assert notes_path.read_bytes() == encode_text("Grüße\n")


def test_mixed_line_endings_are_preserved(tool_context, notes_path):
    notes_path.write_bytes(b"a\nb\r\nc\r\nd\n")
    call_tool(edit_file, tool_context, path="notes.txt", old_text="b\nc", new_text="b\nC")
    assert notes_path.read_bytes() == b"a\nb\r\nC\r\nd\n"


@pytest.mark.parametrize(
    ("old_text", "new_text", "options", "message"),
    [
        ("absent", "x", {}, "not in"),
        ("ß", "ss", {}, "more than once"),
        ("aa", "b", {}, "more than once"),
        ("Größe", "Größe", {}, "the same"),
        ("Größe", "גודל", {}, "has no 'ג'"),
        ("a", "x" * 3_500_000, {"replace_all": True}, "would grow"),
    ],
    ids=range(6),
)
def test_invalid_edit_raises_descriptive_error(tool_context, notes_path, old_text, new_text, options, message):
    notes_path.write_bytes("Größe und Grüße aaa\n".encode("cp1252"))
    with pytest.raises(ToolError, match=message):
        build_preview(edit_file, tool_context, path="notes.txt", old_text=old_text, new_text=new_text, **options)


def test_replace_all_preserves_permissions_and_delete_removes_file(tool_context, notes_path):
    notes_path.write_text("a a\n")
    notes_path.chmod(0o640)
    call_tool(edit_file, tool_context, path="notes.txt", old_text="a", new_text="b", replace_all=True)
    assert (notes_path.read_text(), notes_path.stat().st_mode & 0o777) == ("b b\n", 0o640)
    assert list_preview_parts(build_preview(delete_file, tool_context, path="notes.txt"), "diff")[0]["lines"][1:] == [
        "-b b"
    ]
    call_tool(delete_file, tool_context, path="notes.txt")
    assert not notes_path.exists()


def test_failed_write_keeps_original_and_leaves_no_temporary_file(tool_context, notes_path, monkeypatch):
    def raise_disk_full_error(descriptor):
        raise OSError(28, "No space left on device")

    notes_path.write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full_error)
    with pytest.raises(ToolError, match="No space"):
        call_tool(write_file, tool_context, path="notes.txt", content="new")
    assert {file.name: file.read_text() for file in tool_context.workspace.iterdir()} == {"notes.txt": "old"}


def test_writing_text_to_xlsx_path_is_rejected(tool_context):
    with pytest.raises(ToolError, match="would not open"):
        build_preview(write_file, tool_context, path="report.xlsx", content="a,b\n")


@pytest.mark.parametrize(
    ("line", "escaped_line"),
    [
        ("=1+1,b", "'=1+1,b"),
        ('a,"=SUM(A1:A2)"', 'a,"\'=SUM(A1:A2)"'),
        ("a;@SUM(A1)", "a;'@SUM(A1)"),
        ("a,\t=1", "a,\t'=1"),
        ("a, =1", "a,' =1"),
        ("-2+3,+A1", "'-2+3,'+A1"),
        ("-1,5+SUM(A1)", "'-1,5+SUM(A1)"),
        ("-12.50,+1 (555) 010-0100,-,-$5,-3 EUR,a@example.com,a=b,-5,2026-01-02", None),
    ],
)
def test_csv_formulas_are_escaped_in_file_and_preview(tool_context, line, escaped_line):
    preview = build_preview(write_file, tool_context, path="report.CSV", content=line)
    call_tool(write_file, tool_context, path="report.CSV", content=line)
    assert (tool_context.workspace / "report.CSV").read_text() == (escaped_line or line)
    assert list_preview_parts(preview, "diff")[0]["lines"][1:] == [f"+{escaped_line or line}"]
    assert len(list_preview_parts(preview, "warning")) == bool(escaped_line)


def test_keep_formulas_warns_and_edit_preserves_existing_formulas(tool_context):
    raw_arguments = {"path": "sums.csv", "content": "1,2\n=A1+B1\n", "keep_formulas": True}
    assert (
        "line 2 will run as formulas"
        in list_preview_parts(build_preview(write_file, tool_context, **raw_arguments), "warning")[0]["text"]
    )
    call_tool(write_file, tool_context, **raw_arguments)
    call_tool(edit_file, tool_context, path="sums.csv", old_text="1,2", new_text="1,=2")
    assert (tool_context.workspace / "sums.csv").read_text() == "1,'=2\n=A1+B1\n"
