"""The exceptions that tools raise and their callers handle."""


class ToolError(Exception):
    """A failure with no side effect. The message is sent to the model, and should state what to correct."""


class PreviewChanged(Exception):
    """A refusal to execute, with no side effect, because the preview differs from the approved one."""


class InvalidArgumentsError(ValueError):
    """A validation failure. `problems` maps each dotted field path to its error message."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__("; ".join(f"{path}: {message}" if path else message for path, message in problems.items()))
        self.problems = problems


class ToolLoadError(Exception):
    """A failure to load a tool or a module of tools."""
