"""Forms for the account pages. The actions in `approvals.actions.accounts` validate the values."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from allauth.account.adapter import get_adapter
from django import forms
from django.http import HttpRequest
from django.utils.html import format_html

from approvals.gate.errors import ConflictError, InvalidInputError
from approvals.models import Role, Topic
from approvals.models.groups import deduplicate_group_names, fold_group_name
from approvals.views.access import get_request_person
from approvals.views.forms import add_action_errors
from approvals.views.groups import list_known_groups

ROLE_DESCRIPTIONS = {
    Role.SUBMITTER: "Starts runs and sees their own",
    Role.REVIEWER: "Decides calls and sees the runs behind them",
    Role.AUDITOR: "Sees everything and changes nothing",
    Role.ADMIN: "Manages people, agents and rules",
}


@contextmanager
def capture_action_errors(form: forms.Form) -> Iterator[None]:
    """Suppress an `InvalidInputError` or `ConflictError` from the block, and add it to the errors of `form`."""
    try:
        yield
    except (InvalidInputError, ConflictError) as error:
        add_action_errors(form, error)


def build_secret_field(label: str, autocomplete: str, **options: Any) -> forms.CharField:
    """Return a password field with `label` and `autocomplete`. Its value is never sent back to the browser."""
    widget = forms.PasswordInput({"autocomplete": autocomplete})
    return forms.CharField(label=label, widget=widget, strip=False, **options)


def build_checkbox_field(label: str, choices: Any = (), **options: Any) -> forms.MultipleChoiceField:
    return forms.MultipleChoiceField(label=label, choices=choices, widget=forms.CheckboxSelectMultiple, **options)


def _build_username_field(autocomplete: str) -> forms.CharField:
    attributes = {"autocomplete": autocomplete, "autocapitalize": "none", "spellcheck": "false"}
    return forms.CharField(
        label="User name", help_text="Letters, digits and @ . + - _", widget=forms.TextInput(attributes)
    )


class PasswordForm(forms.Form):
    password = build_secret_field("Password", "new-password", help_text="At least 10 characters.")
    password_confirmation = build_secret_field("Type it again", "new-password")

    def clean_password_confirmation(self) -> str:
        if self.cleaned_data["password_confirmation"] != self.cleaned_data.get("password"):
            raise forms.ValidationError("The password confirmation differs from the password.")
        return self.cleaned_data["password_confirmation"]


class FirstPersonForm(PasswordForm):
    name = _build_username_field("username")
    field_order = ["name"]


class ReauthenticationForm(forms.Form):
    """A form that requires `current_password`, to prevent an account takeover from an existing session."""

    current_password = build_secret_field("Current password", "current-password")

    def __init__(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.request = request

    def clean_current_password(self) -> None:
        credentials = {
            "username": get_request_person(self.request).username,
            "password": self.cleaned_data["current_password"],
        }
        if not get_adapter(self.request).authenticate(self.request, **credentials):
            raise forms.ValidationError("The value of “Current password” is not your password.")


class ChangePasswordForm(ReauthenticationForm, PasswordForm):
    password = build_secret_field("New password", "new-password", help_text="At least 10 characters.")
    field_order = ["current_password"]


class TotpEnrollmentForm(ReauthenticationForm):
    encrypted_secret = forms.CharField(widget=forms.HiddenInput)
    code = forms.CharField(
        label="Code from the app", widget=forms.TextInput({"autocomplete": "one-time-code", "inputmode": "numeric"})
    )
    field_order = ["code"]


class TokenForm(forms.Form):
    name = forms.CharField(label="Name", widget=forms.TextInput({"autocomplete": "off"}))


class NotificationsForm(forms.Form):
    email = forms.EmailField(label="Email address", required=False, help_text="Leave it empty to get no email.")
    topics = build_checkbox_field("Write to me when", Topic.choices, required=False)


class PersonForm(forms.Form):
    name = _build_username_field("off")
    email = forms.EmailField(label="Email address", required=False, help_text="For notifications. Optional.")
    roles = build_checkbox_field(
        "Roles",
        [
            (role.value, format_html('<span>{} <span class="muted">· {}</span></span>', role.label, description))
            for role, description in ROLE_DESCRIPTIONS.items()
        ],
        required=False,
    )
    groups = build_checkbox_field("Groups", required=False)
    new_groups = forms.CharField(
        label="New groups", required=False, help_text="Separated by commas. A rule can ask for a group’s approval."
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The person's own spellings take precedence, so that their checkboxes are checked.
        group_names = deduplicate_group_names([*self.initial.get("groups", []), *list_known_groups()])
        self.known_groups = sorted(group_names, key=fold_group_name)
        if self.known_groups:
            self.fields["groups"] = build_checkbox_field(
                "Groups", [(name, name) for name in self.known_groups], required=False
            )
        else:
            del self.fields["groups"]

    def get_selected_groups(self) -> list[str]:
        """Return the group names from the `groups` and `new_groups` fields. A known group keeps its spelling."""
        spellings = {fold_group_name(name): name for name in self.known_groups}
        new_names = (name.strip() for name in self.cleaned_data.get("new_groups", "").split(","))
        return [
            *self.cleaned_data.get("groups", []),
            *(spellings.get(fold_group_name(name), name) for name in new_names),
        ]


class EditPersonForm(PersonForm):
    expected_version = forms.CharField(widget=forms.HiddenInput)

    def clean(self) -> None:
        # The error of a hidden field is not displayed.
        if "expected_version" in self.errors:
            raise forms.ValidationError("The form’s expected_version is missing or invalid. Reload the page.")
