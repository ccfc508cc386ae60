"""Admin views for notification channels (chat and webhook) and the delivery status of messages."""

from typing import Any
from uuid import UUID

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db.models import FETCH_RAISE
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from approvals.actions.config import channels
from approvals.gate.errors import ConflictError
from approvals.models import Channel, Message, Role, Topic
from approvals.models.groups import deduplicate_group_names
from approvals.views.access import get_request_actor, require_roles
from approvals.views.accounts.forms import (
    build_checkbox_field,
    build_secret_field,
    capture_action_errors,
)
from approvals.views.groups import list_known_groups
from approvals.views.middleware import is_htmx_request

MAX_DISPLAYED_MESSAGES = 50
EVERY_CALL_AUDIENCE = "all"


class ChannelForm(forms.Form):
    name = forms.CharField(label="Name", widget=forms.TextInput({"autocomplete": "off"}))
    address = build_secret_field("Address", "new-password")
    secret = build_secret_field("Signing secret", "new-password", required=False)
    audience = forms.ChoiceField(label="About")
    topics = build_checkbox_field("Post when", Topic.choices, error_messages={"required": "Choose at least one."})
    with_arguments = forms.BooleanField(
        label="Include each call’s arguments",
        required=False,
        help_text="Whoever reads the channel then sees them, with or without an account here.",
    )

    def __init__(self, channel: Channel, data: Any) -> None:
        audience = EVERY_CALL_AUDIENCE if channel.every_call else f"group:{channel.group}"
        initial_values = {"name": channel.name, "topics": channel.topics, "with_arguments": channel.with_arguments}
        super().__init__(data, initial=initial_values | {"audience": audience})
        group_names = deduplicate_group_names([channel.group, *list_known_groups()])
        choices = [(EVERY_CALL_AUDIENCE, "Every call and run"), ("group:", "Calls that any reviewer may decide")]
        choices += [(f"group:{group_name}", f"Calls that need the group {group_name}") for group_name in group_names]
        self.fields["audience"] = forms.ChoiceField(label="About", choices=choices)
        address_field, secret_field = self.fields["address"], self.fields["secret"]
        address_field.help_text = "The URL that receives the POST."
        secret_field.help_text = "Leave it empty to have one made."
        if channel.kind == Channel.Kind.CHAT:
            address_field.help_text = "The webhook URL from Slack, Teams or Discord, or any Apprise URL."
            del self.fields["secret"]
        if channel.pk:
            address_field.required = False
            address_field.help_text = secret_field.help_text = (
                "Stored encrypted and never shown. Leave it empty to keep it."
            )


@require_roles(Role.ADMIN)
def list_channels(request: HttpRequest) -> HttpResponse:
    all_messages = Message.objects.select_related("person", "channel").defer("locked_body")
    all_messages = all_messages.fetch_mode(FETCH_RAISE).order_by("-created_at")
    failed_messages = all_messages.exclude(error="")
    displayed_messages = list((failed_messages if "failures" in request.GET else all_messages)[:MAX_DISPLAYED_MESSAGES])
    is_sending = any(message.status == "waiting" and not message.error for message in displayed_messages)
    context = {
        "outbox_messages": displayed_messages,
        "failure_count": failed_messages.count(),
        "is_sending": is_sending,
    }
    if is_htmx_request(request):
        return render(request, "accounts/outbox.html", context)
    channel_rows = [
        (channel, all_messages.filter(channel=channel).first()) for channel in Channel.objects.order_by("name")
    ]
    return render(
        request, "accounts/channels.html", context | {"channels": channel_rows, "has_email": bool(settings.EMAIL_URL)}
    )


@require_roles(Role.ADMIN)
def edit_channel(request: HttpRequest, channel_id: int | None = None, kind: str = "") -> HttpResponse:
    channel = channels.get_channel(channel_id) if channel_id else Channel(kind=kind, topics=_get_default_topics(kind))
    form = ChannelForm(channel, request.POST or None)
    if form.is_valid():
        with capture_action_errors(form):
            field_values, generated_secret = dict(form.cleaned_data), ""
            if kind == Channel.Kind.WEBHOOK and not field_values["secret"]:
                field_values["secret"] = generated_secret = channels.generate_signing_secret()
            audience = field_values.pop("audience")
            field_values |= {
                "kind": channel.kind,
                "every_call": audience == EVERY_CALL_AUDIENCE,
                "group": audience.partition(":")[2],
            }
            saved_channel = channels.save_channel(
                channels.ChannelSettings(**field_values), channel_id, actor=get_request_actor(request)
            )
            if generated_secret:
                return render(
                    request, "accounts/signing_secret.html", {"channel": saved_channel, "secret": generated_secret}
                )
            messages.success(request, f"Saved {saved_channel}.")
            return redirect("channels")
    return render(request, "accounts/channel.html", {"channel": channel, "form": form})


@require_POST
@require_roles(Role.ADMIN)
def delete_channel(request: HttpRequest, channel_id: int) -> HttpResponse:
    messages.success(request, f"Removed {channels.delete_channel(channel_id, actor=get_request_actor(request))}.")
    return redirect("channels")


@require_POST
@require_roles(Role.ADMIN)
def send_test_message(request: HttpRequest, channel_id: int | None = None) -> HttpResponse:
    try:
        channels.send_test_message(channel_id, actor=get_request_actor(request))
    except ConflictError as error:
        messages.error(request, str(error))
    return redirect("channels")


@require_POST
@require_roles(Role.ADMIN)
def resend_message(request: HttpRequest, message_id: UUID) -> HttpResponse:
    try:
        channels.resend_message(message_id, actor=get_request_actor(request))
    except ConflictError as error:
        messages.error(request, str(error))
    return redirect("channels")


def _get_default_topics(kind: str) -> list[str]:
    """Return all topics if `kind` is webhook, whose receiver can filter them, and otherwise the reviewers' topics."""
    return Topic.values if kind == Channel.Kind.WEBHOOK else [Topic.WAITING, Topic.EXPIRING, Topic.UNKNOWN]
