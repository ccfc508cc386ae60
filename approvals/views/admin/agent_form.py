"""The agent form. It only converts input to field values; `create_agent` and `update_agent` validate them."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.http import QueryDict

from approvals.actions.config.agents import compute_agent_version
from approvals.audit.serialization import serialize_row
from approvals.gate.policy import get_current_policy
from approvals.models import Agent
from approvals.models.agent import DEMO_AGENT, DEMO_TOOLS, MAX_TURNS
from approvals.views.admin import tool_catalog
from approvals.views.groups import describe_known_groups, list_known_groups
from tools import files, sql
from tools.mcp import config

LIMIT_FIELD_NAMES = ("max_turns", "max_tokens", "effort", "budget", "token_budget")
HOSTS_PLACEHOLDER = (
    "api.example.com\ncrm.internal:8443 private\napi.example.org Authorization: Bearer $SAYSO_SECRET_CRM"
)


def _build_textarea(row_count: int, placeholder: str = "") -> forms.Textarea:
    return forms.Textarea({"rows": row_count, "class": "mono", "spellcheck": "false", "placeholder": placeholder})


class CheckboxListField(forms.MultipleChoiceField):
    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, widget=forms.CheckboxSelectMultiple, **options)

    def set_choices(self, names: Iterable[str]) -> None:
        self.choices = [(name, name) for name in dict.fromkeys(names)]


class AgentForm(forms.Form):
    expected_version = forms.CharField(widget=forms.HiddenInput, required=False)
    name = forms.CharField(max_length=64, help_text="Tasks and rules refer to it, so it cannot be changed later.")
    description = forms.CharField(
        max_length=300, required=False, widget=forms.Textarea({"rows": 2}), help_text="Shown on the task form."
    )
    instructions = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 6}),
        help_text="The system prompt. A run keeps the one that it started with.",
    )
    model = forms.CharField(widget=forms.TextInput({"list": "models", "autocomplete": "off"}))
    groups = forms.CharField(
        label="Who may use it",
        required=False,
        widget=_build_textarea(2, "Every submitter"),
        help_text="To narrow this, name groups, one on each line.",
    )
    selected_tools = CheckboxListField(label="Tools")
    all_user_tools = forms.BooleanField(label="Every tool in SAYSO_TOOLS, now and later", required=False)
    tools = forms.CharField(
        label="More tools, by name or pattern",
        required=False,
        widget=_build_textarea(2, "crm__get_*"),
        help_text="One on each line. A pattern is matched when a run starts.",
    )
    databases = CheckboxListField(help_text="For the SQL tools. Each comes from a setting SAYSO_SQL_<NAME>.")
    folders = CheckboxListField(
        label="Shared folders", help_text="For the file tools. Each comes from a setting SAYSO_FOLDER_<NAME>."
    )
    hosts = forms.CharField(
        required=False,
        widget=_build_textarea(3, HOSTS_PLACEHOLDER),
        help_text="For http_request, one on each line. *.example.com covers subdomains, and “private” allows a "
        "private address. A header's secret comes from a setting SAYSO_SECRET_<NAME>: never type it here.",
    )
    web_search = forms.BooleanField(required=False)
    code_execution = forms.BooleanField(required=False)
    max_turns = forms.IntegerField(label="Turns", min_value=1, max_value=MAX_TURNS, help_text="Since a person wrote.")
    max_tokens = forms.IntegerField(label="Tokens in one reply", min_value=1)
    effort = forms.ChoiceField(choices=[("", "The model's default"), *Agent.Effort.choices], required=False)
    budget = forms.DecimalField(label="Budget of a run, in dollars", decimal_places=2)
    token_budget = forms.IntegerField(
        label="Budget of a run, in tokens", min_value=1, help_text="Used if the model's price is unknown."
    )

    def __init__(self, data: QueryDict | None, agent: Agent) -> None:
        self.agent, hidden_tool_names = agent, () if agent.name == DEMO_AGENT else DEMO_TOOLS
        self.tool_groups = [
            tool_group
            for tool_group in tool_catalog.list_tool_groups(get_current_policy())
            if tool_group.presenters[0].name not in hidden_tool_names
        ]
        self.server_patterns = [f"{name}__*" for name in config.load_server_configs()]
        checkbox_values = [
            *(presenter.name for tool_group in self.tool_groups for presenter in tool_group.presenters),
            *self.server_patterns,
        ]
        initial_values = serialize_row(agent) | {
            "expected_version": compute_agent_version(agent),
            "selected_tools": [name for name in agent.tools if name in checkbox_values],
            "tools": "\n".join(name for name in agent.tools if name not in checkbox_values),
            "hosts": "\n".join(agent.hosts),
            "groups": "\n".join(agent.groups),
        }
        super().__init__(data, initial=initial_values)
        self.fields["groups"].help_text += f" {describe_known_groups(list_known_groups())}"
        self.fields["name"].disabled = bool(agent.pk)
        for name, choices in {
            "selected_tools": checkbox_values,
            "databases": [*sql.get_database_urls(), *agent.databases],
            "folders": [*files.get_shared_folders(), *agent.folders],
        }.items():
            checkbox_field = self.fields[name]
            assert isinstance(checkbox_field, CheckboxListField)
            checkbox_field.set_choices(choices)

    def list_limit_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in LIMIT_FIELD_NAMES]

    def build_field_values(self) -> dict[str, Any]:
        field_values = {
            name: value
            for name, value in self.cleaned_data.items()
            if name not in ("expected_version", "selected_tools")
        }
        tool_names = [*self.cleaned_data["selected_tools"], *field_values["tools"].replace(",", " ").split()]
        # Keep the stored order, so that saving an unmodified form records no change.
        tool_names = [*(name for name in self.agent.tools if name in tool_names), *tool_names]
        return field_values | {
            "tools": tool_names,
            "hosts": field_values["hosts"].splitlines(),
            "groups": field_values["groups"].splitlines(),
        }
