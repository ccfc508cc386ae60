"""Tests of loading built-in and user-defined tools."""

import subprocess
import sys
from pathlib import Path

import pytest

from tools import registry
from tools.errors import ToolLoadError

CLOCK_TOOL_SOURCE = "from tools import tool\n@tool\ndef get_current_time(): return 'noon'\n"


@pytest.fixture
def tool_loader(tmp_path, monkeypatch):
    module_names = []

    def load_modules(**modules):
        for name, source_code in modules.items():
            (tmp_path / f"{name}.py").write_text(source_code)
        module_names.extend(modules)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("SAYSO_TOOLS", " , ".join(modules))
        registry.get_user_tools.cache_clear()
        return registry.get_user_tools()

    yield load_modules
    registry.get_user_tools.cache_clear()
    for name in module_names:
        sys.modules.pop(name, None)


def test_user_tool_overrides_builtin_tool(tool_loader):
    assert list(tool_loader(own=CLOCK_TOOL_SOURCE, again="from own import *")) == ["get_current_time"]
    assert registry.find_tool("get_current_time")() == registry.get_local_tools()["get_current_time"]() == "noon"


def test_user_tools_include_sdk_tools_and_exclude_imported_builtins(tool_loader):
    source_code = "from anthropic import beta_tool\nfrom tools.builtin.email import send_email\n"
    assert list(tool_loader(own=source_code + "@beta_tool\ndef ping() -> str: 'Ping.'\n")) == ["ping"]


@pytest.mark.parametrize(
    ("source", "message"),
    [("import absent", "ModuleNotFoundError"), ("def (", "SyntaxError"), ("raise SystemExit(1)", "SystemExit")],
)
def test_load_error_names_module_and_exception(tool_loader, source, message):
    with pytest.raises(ToolLoadError, match=f"cannot load broken: {message}"):
        tool_loader(own=CLOCK_TOOL_SOURCE, broken=source)


def test_duplicate_tool_name_is_rejected(tool_loader):
    with pytest.raises(ToolLoadError, match="duplicate tool name: get_current_time"):
        tool_loader(own=CLOCK_TOOL_SOURCE, other=CLOCK_TOOL_SOURCE.replace("()", "(zone: str)"))


def test_builtin_tools_with_side_effects_are_gated_and_have_previews():
    for name in ["write_file", "edit_file", "delete_file", "send_email", "http_request"]:
        builtin_tool = registry.get_builtin_tools()[name]
        assert (builtin_tool.read_only, builtin_tool.idempotent, builtin_tool.has_preview) == (False, False, True)


def test_loading_builtin_tools_imports_no_heavy_modules():
    source_code = "import sys; from tools import registry; registry.get_builtin_tools(); print(*sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", source_code], text=True, cwd=Path(registry.__file__).parents[1]
    )
    heavy_modules = {"django", "anthropic", "urllib3", "chardet", "pypdf", "PIL", "python_calamine", "jsonschema"}
    assert not heavy_modules & set(output.split())
