"""Admin views for people and their roles, groups and invitations."""

from collections import Counter

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import FETCH_RAISE
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from approvals.actions.accounts import invitations, people, totp
from approvals.gate.errors import ConflictError, NotFoundError
from approvals.gate.policy import get_current_policy
from approvals.models import Invitation, Person, Role
from approvals.models.groups import fold_group_name, fold_group_names, has_common_group, is_same_group
from approvals.views.access import get_request_actor, require_roles
from approvals.views.accounts.forms import EditPersonForm, PersonForm, capture_action_errors
from approvals.views.accounts.profile import build_token_list_context
from approvals.views.groups import list_known_groups

PEOPLE_PER_PAGE = 100
# Maps the action name in the URL to (action, success message).
PERSON_ACTIONS = {
    "deactivate": (people.deactivate_person, "Deactivated. Their sessions and tokens have ended."),
    "reactivate": (people.reactivate_person, "Reactivated. Their old sessions and tokens stay ended."),
    "withdraw": (invitations.revoke_invitation, "The link no longer works."),
    "reset-totp": (totp.reset_totp, "Two-step sign-in is reset. Their sessions and tokens have ended."),
}


@require_roles(Role.ADMIN)
def list_people(request: HttpRequest) -> HttpResponse:
    policy, search_query, selected_group = (
        get_current_policy(),
        request.GET.get("q", "").strip().casefold(),
        request.GET.get("group"),
    )
    matching_people = [
        person
        for person in policy.people.values()
        if search_query in " ".join([person.username, person.email, *person.roles, *person.groups]).casefold()
        and (not selected_group or has_common_group([selected_group], person.groups))
    ]
    matching_people.sort(key=lambda person: (not person.is_active, person.username.casefold()))
    page = Paginator([person.pk for person in matching_people], PEOPLE_PER_PAGE).get_page(request.GET.get("page"))
    # Reload the rows, because a sign-in does not update `last_login` in the cached policy.
    people_by_id = Person.objects.select_related("invitation").fetch_mode(FETCH_RAISE).in_bulk(page.object_list)
    active_people = [person for person in policy.people.values() if person.is_active]
    member_counts = Counter(group_name for person in active_people for group_name in fold_group_names(person.groups))
    reviewer_counts = Counter(
        group_name
        for person in active_people
        if person.has_role(Role.REVIEWER)
        for group_name in fold_group_names(person.groups)
    )
    context = {
        "page": page,
        "people": [people_by_id[person_id] for person_id in page],
        "enrolled_person_ids": totp.get_enrolled_person_ids(),
        "is_totp_required": totp.is_totp_required(),
        "groups": [
            (
                group_name,
                member_counts[fold_group_name(group_name)],
                reviewer_counts[fold_group_name(group_name)],
                [rule for rule in policy.rules if is_same_group(rule.group, group_name)],
            )
            for group_name in list_known_groups()
        ],
    }
    return render(request, "accounts/people.html", context)


@require_roles(Role.ADMIN)
def invite_person(request: HttpRequest) -> HttpResponse:
    form, actor = PersonForm(request.POST or None), get_request_actor(request)
    form.fields["roles"].required = True
    form.fields["roles"].error_messages["required"] = "Choose at least one."
    if form.is_valid():
        with capture_action_errors(form):
            username, roles, email = (form.cleaned_data[field_name] for field_name in ("name", "roles", "email"))
            return _issue_invitation_link(
                request, people.create_person(username, roles, form.get_selected_groups(), email=email, actor=actor)
            )
    return render(request, "accounts/invite.html", {"form": form})


@require_roles(Role.ADMIN)
def edit_person(request: HttpRequest, person_id: int) -> HttpResponse:
    person = people.get_person(person_id)
    initial_values = {"name": person.username, "email": person.email, "roles": person.roles, "groups": person.groups}
    form = EditPersonForm(
        request.POST or None, initial=initial_values | {"expected_version": people.compute_person_version(person)}
    )
    if has_provider_groups := bool(person.sso_identity and settings.SAYSO_OIDC_GROUPS_CLAIM):
        form.fields.pop("groups", None)
        del form.fields["new_groups"]
    if person.sso_identity and settings.SAYSO_OIDC_ROLES:
        form.fields["roles"].help_text = f"Set anew at each single sign-on: {', '.join(settings.SAYSO_OIDC_ROLES)}."
    if form.is_valid():
        with capture_action_errors(form):
            field_values = {name: form.cleaned_data[name] for name in ("name", "email", "roles", "expected_version")}
            had_invitation = (person_invitations := Invitation.objects.filter(person=person)).exists()
            groups = person.groups if has_provider_groups else form.get_selected_groups()
            updated_person = people.update_person(
                person_id, groups=groups, actor=get_request_actor(request), **field_values
            )
            messages.success(request, f"Saved {updated_person}.")
            if had_invitation and not person_invitations.exists():
                messages.warning(request, "Their link no longer works, as the address changed. Make a new one.")
            return redirect(
                "account" if updated_person == request.user and Role.ADMIN not in updated_person.roles else "people"
            )
    context = {
        "person": person,
        "form": form,
        "has_provider_groups": has_provider_groups,
        "is_enrolled": totp.is_totp_enrolled(person),
    }
    return render(request, "accounts/person.html", context | build_token_list_context(person))


@require_POST
@require_roles(Role.ADMIN)
def apply_person_action(request: HttpRequest, person_id: int, action_name: str) -> HttpResponse:
    try:
        if action_name == "link":
            return _issue_invitation_link(request, people.get_person(person_id))
        if action_name not in PERSON_ACTIONS:
            raise NotFoundError(f"Person action {action_name!r} does not exist.")
        action, success_message = PERSON_ACTIONS[action_name]
        action(person_id, actor=get_request_actor(request))
        messages.success(request, success_message)
    except ConflictError as error:
        messages.error(request, str(error))
    return redirect("person", person_id)


@require_POST
@require_roles(Role.ADMIN)
def set_totp_requirement(request: HttpRequest) -> HttpResponse:
    try:
        totp.set_totp_required(is_required := request.POST.get("required") == "yes", actor=get_request_actor(request))
        messages.success(request, f"Two-step sign-in is now {'required' if is_required else 'optional'}.")
    except ConflictError as error:
        messages.error(request, str(error))
    return redirect("people")


def _issue_invitation_link(request: HttpRequest, person: Person) -> HttpResponse:
    is_emailed = bool(settings.EMAIL_URL and person.email)
    invitation_url = invitations.invite_person(person.pk, by_email=is_emailed, actor=get_request_actor(request))
    context = {
        "person": person,
        "link": invitation_url,
        "is_emailed": is_emailed,
        "lifetime_days": invitations.LINK_LIFETIME.days,
    }
    return render(request, "accounts/invitation_link.html", context)
