"""The rule form. It only converts input to field values; `create_rule` and `update_rule` validate them."""

from typing import Any

from django import forms
from django.http import QueryDict

from approvals.actions.config.rules import FIELDS_BY_ACTION
from approvals.audit.serialization import serialize_row
from approvals.gate.policy import get_current_policy
from approvals.models import Rule
from approvals.views.groups import describe_known_groups, list_known_groups

UNIT_LABELS_BY_SECONDS = {86400: "days", 3600: "hours", 60: "minutes", 1: "seconds"}
ACTION_DESCRIPTIONS = {
    "allow": "It runs without a reviewer, within caps.",
    "review": "It waits for the people that you name.",
    "deny": "It never runs, and the model is told.",
}


def _build_code_input_attributes(**attributes: str) -> dict[str, str]:
    return {"class": "mono", "autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"} | attributes


class RuleForm(forms.Form):
    version = forms.IntegerField(widget=forms.HiddenInput, required=False)
    name = forms.CharField(max_length=200, help_text="Reviewers see it on each call that the rule matches.")
    tool = forms.CharField(
        widget=forms.TextInput(_build_code_input_attributes(list="tools")), help_text="A name, or a pattern with *."
    )
    agent = forms.ChoiceField(required=False)
    when = forms.CharField(
        label="Condition",
        required=False,
        widget=forms.Textarea(_build_code_input_attributes(rows="2", placeholder="Empty: every call")),
        help_text='In CEL, such as input.amount > 500 && input.currency == "EUR".',
    )
    action = forms.ChoiceField(choices=list(ACTION_DESCRIPTIONS.items()))
    message = forms.CharField(label="What the model is told", required=False, help_text="Empty: the rule's name.")
    group = forms.CharField(
        label="From the group",
        required=False,
        widget=forms.TextInput({"list": "groups", "placeholder": "Any reviewer", "autocomplete": "off"}),
    )
    approvals = forms.IntegerField(label="People who must approve", required=False)
    exclude_submitter = forms.BooleanField(label="The person who gave the task may not decide", required=False)
    expires_after = forms.IntegerField(required=False, widget=forms.NumberInput({"placeholder": "7 days"}))
    unit = forms.TypedChoiceField(choices=list(UNIT_LABELS_BY_SECONDS.items()), coerce=int, required=False)
    max_per_run = forms.IntegerField(
        label="Calls in one run, at most", required=False, help_text="Past a cap, calls go to review."
    )
    daily_sum_of = forms.CharField(
        label="Argument to add up",
        required=False,
        widget=forms.TextInput(_build_code_input_attributes(placeholder="None")),
    )
    daily_limit = forms.DecimalField(label="Its sum in a day (UTC), at most", required=False, decimal_places=2)

    def __init__(self, data: QueryDict | None, rule: Rule) -> None:
        expiry_seconds = rule.expires_after or 0
        unit_seconds = next(seconds for seconds in UNIT_LABELS_BY_SECONDS if expiry_seconds % seconds == 0)
        initial_values = serialize_row(rule) | {
            "version": rule.version,
            "expires_after": expiry_seconds // unit_seconds or None,
            "unit": unit_seconds,
        }
        super().__init__(data, initial=initial_values)
        agent_choices = [(agent.name, agent.name) for agent in get_current_policy().agents.values()]
        self.fields["agent"].choices = [("", "Every agent"), *agent_choices]  # type: ignore[attr-defined]
        self.group_names = list_known_groups()
        self.fields["group"].help_text = describe_known_groups(self.group_names)

    def build_field_values(self) -> dict[str, Any]:
        field_values = dict(self.cleaned_data)
        field_values["expires_after"] = field_values["expires_after"] and field_values["expires_after"] * (
            field_values["unit"] or 1
        )
        # The page hides the fields of the other actions, but the browser still submits them.
        unused_fields = {
            field_name
            for action, field_names in FIELDS_BY_ACTION.items()
            if action != field_values["action"]
            for field_name in field_names
        }
        return {
            field_name: value
            for field_name, value in field_values.items()
            if field_name not in {"version", "unit", *unused_fields}
        }
