"""Helpers that validate, preview and run a tool as the agent loop does."""

from dataclasses import replace


def build_preview(tool, context, /, **raw_arguments):
    return tool.preview(tool.validate(raw_arguments), context)


def approve_call(tool, context, /, **raw_arguments):
    """Preview `tool` with `raw_arguments` in `context`. Return a function that executes the previewed call."""
    arguments = tool.validate(raw_arguments)
    approved_context = replace(context, approved_preview=tool.preview(arguments, context))
    return lambda: tool.run(arguments, approved_context)


def call_tool(tool, context, /, **raw_arguments):
    return approve_call(tool, context, **raw_arguments)()


def list_preview_parts(preview, kind):
    return [part for part in preview.data["parts"] if part["kind"] == kind]
