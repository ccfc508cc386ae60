"""File access for agents: the run's workspace, and the shared folders granted to the agent."""

from tools.files.media import build_media_block
from tools.files.paths import get_shared_folders
from tools.files.workspace import list_workspace_files, open_workspace_file, save_attachment

__all__ = ["build_media_block", "get_shared_folders", "list_workspace_files", "open_workspace_file", "save_attachment"]
