"""Conversion of an `ActionError` into form errors."""

from django.forms import BaseForm

from approvals.gate.errors import ActionError, InvalidInputError


def add_action_errors(form: BaseForm, error: ActionError) -> None:
    field_errors = error.problems if isinstance(error, InvalidInputError) else {"": str(error)}
    for field_name, message in field_errors.items():
        if field_name in form.fields:
            form.add_error(field_name, message)
        else:
            form.add_error(None, f"{field_name}: {message}" if field_name else message)
