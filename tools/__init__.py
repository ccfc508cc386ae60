"""The public API for defining tools. This package does not depend on runs or reviewers."""

from tools import previews
from tools.context import Grants, ToolContext
from tools.definition import Tool, tool
from tools.errors import PreviewChanged, ToolError
from tools.results import Blocks, Unsuccessful

__all__ = ["Blocks", "Grants", "PreviewChanged", "Tool", "ToolContext", "ToolError", "Unsuccessful", "previews", "tool"]
