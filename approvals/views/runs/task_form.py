"""The task form. It only parses the input; `submit_task` validates the task."""

from typing import Any

from django import forms

from approvals.actions.runs.submission import Task
from approvals.actions.runs.user_messages import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, Attachment
from approvals.models.agent import MAX_TURNS

TOOL_CHOICES = {
    "": "The model decides",
    "any": "It must use a tool",
    "tool": "It must use this tool",
    "none": "No tools",
}


class MultipleFileInput(forms.FileInput):
    allow_multiple_selected = True


class TaskForm(forms.Form):
    # Constant for one page load, so that a double submit creates only one run.
    nonce = forms.CharField(widget=forms.HiddenInput, required=False)
    prompt = forms.Field(
        label="Task",
        error_messages={"required": "The task is required. Describe what the agent should do."},
        widget=forms.Textarea(
            {"rows": 6, "autofocus": True, "data-draft-key": "task", "placeholder": "What should be done?"}
        ),
    )
    attachments = forms.Field(
        required=False,
        help_text=f"Sheets, text, PDFs or images: up to {MAX_ATTACHMENTS} files and {MAX_ATTACHMENT_BYTES >> 20} MB.",
        # hx-preserve, because a re-rendered file input cannot restore the selected files.
        widget=MultipleFileInput({"hx-preserve": "true", "data-max-bytes": MAX_ATTACHMENT_BYTES}),
    )
    agent = forms.CharField(error_messages={"required": "Choose an agent."})
    model = forms.CharField(
        required=False, widget=forms.TextInput({"list": "models", "placeholder": "The agent's own"})
    )
    max_turns = forms.IntegerField(
        label="Turn limit",
        required=False,
        min_value=1,
        max_value=MAX_TURNS,
        widget=forms.NumberInput({"placeholder": "The agent's own"}),
    )
    tool_choice = forms.ChoiceField(choices=list(TOOL_CHOICES.items()), required=False)
    tool_name = forms.CharField(label="Which tool", required=False, widget=forms.TextInput({"list": "tools"}))
    one_at_a_time = forms.BooleanField(label="One call a turn at most", required=False)

    @property
    def has_options(self) -> bool:
        field_names = ("model", "max_turns", "tool_choice", "one_at_a_time")
        return any(self[name].value() or self[name].errors for name in field_names)

    def build_task(self, attachments: list[Attachment]) -> Task:
        field_values = self.cleaned_data
        tool_choice: dict[str, Any] = {"type": field_values["tool_choice"] or "auto"}
        if tool_choice["type"] == "tool":
            tool_choice["name"] = field_values["tool_name"]
        if field_values["one_at_a_time"] and tool_choice["type"] != "none":
            tool_choice["disable_parallel_tool_use"] = True
        explicit_tool_choice = None if tool_choice == {"type": "auto"} else tool_choice
        return Task(
            field_values["prompt"],
            field_values["agent"],
            field_values["model"],
            field_values["max_turns"],
            explicit_tool_choice,
            attachments,
        )
