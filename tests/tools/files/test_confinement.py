"""Tests that the file tools access only the workspace and granted shared folders."""

import os
from dataclasses import replace

import pytest

from tests.tools.call_helpers import approve_call, call_tool
from tools import Grants, ToolError
from tools.builtin.files import delete_file, edit_file, list_files, read_file, search_files, write_file
from tools.files import list_workspace_files, open_workspace_file, save_attachment

TOOL_CALLS = [
    (list_files, {}),
    (read_file, {}),
    (search_files, {"query": "private"}),
    (write_file, {"content": "x"}),
    (edit_file, {"old_text": "private", "new_text": "x"}),
    (delete_file, {}),
]


@pytest.fixture
def outside_directory(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file.txt").write_text("private")
    return tmp_path / "outside"


@pytest.mark.parametrize(("tool", "raw_arguments"), TOOL_CALLS)
def test_invalid_paths_and_paths_outside_workspace_are_rejected(
    tool_context, outside_directory, monkeypatch, tool, raw_arguments
):
    monkeypatch.setenv("SAYSO_FOLDER_HR", str(outside_directory))
    (tool_context.workspace / "link.txt").symlink_to(outside_directory / "file.txt")
    (tool_context.workspace / "linked").symlink_to(outside_directory)
    os.mkfifo(tool_context.workspace / "pipe")
    escaping_paths = [
        "../../outside/file.txt",
        str(outside_directory / "file.txt"),
        "link.txt",
        "linked/file.txt",
        "hr/file.txt",
    ]
    for path in [*escaping_paths, "pipe", "a\0b", "a\\b", "a\u202etxt.exe", "x" * 300]:
        with pytest.raises(ToolError):
            call_tool(tool, tool_context, path=path, **raw_arguments)
    assert {file.name: file.read_text() for file in outside_directory.iterdir()} == {"file.txt": "private"}


def test_symlinks_are_not_listed_or_searched(tool_context, outside_directory):
    (tool_context.workspace / "linked").symlink_to(outside_directory)
    assert "0 files" in call_tool(list_files, tool_context)
    assert "0 matches" in call_tool(search_files, tool_context, query="private")


def test_symlink_created_after_approval_is_not_followed(tool_context, outside_directory):
    execute_call = approve_call(write_file, tool_context, path="folder/new.txt", content="x")
    (tool_context.workspace / "folder").symlink_to(outside_directory)
    with pytest.raises(ToolError):
        execute_call()
    assert not (outside_directory / "new.txt").exists()


def test_granted_shared_folder_is_accessible_by_name(tool_context, outside_directory, monkeypatch):
    monkeypatch.setenv("SAYSO_FOLDER_HR", str(outside_directory))
    context = replace(tool_context, grants=Grants(folders=("hr", "gone")))
    assert "hr/" in call_tool(list_files, context)
    search_output = call_tool(search_files, context, query="PRIV")
    assert "hr/file.txt, line 1: private" in search_output
    assert "Could not be searched (1): gone/" in search_output
    call_tool(write_file, context, path="hr/new.txt", content="x")
    assert sorted(file.name for file in outside_directory.iterdir()) == ["file.txt", "new.txt"]
    with pytest.raises(ToolError, match="SAYSO_FOLDER_GONE"):
        call_tool(write_file, context, path="gone/new.txt", content="x")


def test_check_names_setting_of_missing_shared_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_FOLDER_HR", str(tmp_path))
    assert "hr/" in read_file.check()
    monkeypatch.setenv("SAYSO_FOLDER_HR", str(tmp_path / "absent"))
    with pytest.raises(ToolError, match="SAYSO_FOLDER_HR"):
        read_file.check()


def test_attachment_names_are_sanitized_and_deduplicated(tool_context):
    workspace = tool_context.workspace
    raw_names = ["../../a.csv", "C:\\files\\a.csv", "..", "b\u202e.txt"]
    saved_names = [save_attachment(workspace, name, name.encode()) for name in raw_names]
    assert saved_names == ["a.csv", "a (2).csv", "attachment", "b.txt"]
    assert [name for name, size in list_workspace_files(workspace)] == sorted(saved_names)
    with open_workspace_file(workspace, "a.csv") as file:
        assert file.read() == b"../../a.csv"


def test_nfc_path_resolves_to_nfd_file_name(tool_context):
    (directory := tool_context.workspace / "re\u0301sume\u0301s").mkdir(parents=True)
    (directory / "cafe\u0301.txt").write_text("old")
    assert "old" in call_tool(read_file, tool_context, path="r\xe9sum\xe9s/caf\xe9.txt")
    call_tool(write_file, tool_context, path="r\xe9sum\xe9s/caf\xe9.txt", content="new")
    assert [file.read_text() for file in tool_context.workspace.glob("*/*")] == ["new"]
