"""The `adduser` command: creates or updates a person, and prints a password link or an API token."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from django.utils import timezone

from approvals.actions.accounts import invitations, people, totp
from approvals.actions.accounts.tokens import create_token
from approvals.actions.site.restores import detect_restore
from approvals.audit.actor import Actor
from approvals.audit.events import policy_transaction
from approvals.management.base import SaysoCommand, migrate_database
from approvals.models import Person, Role


class Command(SaysoCommand):
    help = (
        "Add a person and print a one-time link to set their password. "
        "An existing person keeps their roles and groups, gains those in --role and --group, and gets a new link."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")
        parser.add_argument("--role", action="extend", nargs="+", default=[], choices=Role.values)
        parser.add_argument("--group", action="append", default=[])
        parser.add_argument("--email", default="", help="the address for their notifications")
        parser.add_argument("--token", action="store_true", help="print an API token instead of a link")
        parser.add_argument("--reactivate", action="store_true", help="reactivate a deactivated person")
        parser.add_argument("--reset-totp", action="store_true", help="remove their authenticator app and API tokens")

    def handle(self, *, name: str, role: list[str], group: list[str], email: str, **options: Any) -> None:
        migrate_database()
        # Detection withdraws every link, so it must precede the new one.
        detect_restore()
        actor = Actor.from_command_line()
        with policy_transaction():
            if person := people.find_person_by_name(name):
                status_text, person = (
                    "exists",
                    self.update_existing_person(person, role, group, email, actor=actor, **options),
                )
            elif role:
                status_text, person = "was added", people.create_person(name, role, group, email=email, actor=actor)
            else:
                raise CommandError(f"Person {name!r} does not exist. Creating a person requires at least one --role.")
            if options["token"]:
                token = create_token(person, f"adduser {timezone.now():%Y-%m-%d %H:%M:%S}", actor=actor)
                access_text = f"Their API token, shown only now: {token}"
            elif person.sso_identity:
                access_text = "They use single sign-on. For password access, add a person with another name."
            else:
                invitation_url = invitations.invite_person(person.pk, actor=actor)
                access_text = (
                    f"This link sets their password, once, within {invitations.LINK_LIFETIME.days} days: "
                    f"{invitation_url}"
                )
        groups_text = f" Groups: {', '.join(person.groups)}." if person.groups else ""
        self.stdout.write(
            f"{person} {status_text}. Roles: {', '.join(person.roles) or 'none'}.{groups_text}\n{access_text}"
        )

    def update_existing_person(
        self, person: Person, roles: list[str], groups: list[str], email: str, *, actor: Actor, **options: Any
    ) -> Person:
        if not person.is_active:
            # A provisioning script that runs again must not reactivate a person who has left.
            if not options["reactivate"]:
                raise CommandError(f"Person {person} is deactivated. Pass --reactivate to reactivate the account.")
            people.reactivate_person(person.pk, actor=actor)
        if options["reset_totp"]:
            totp.reset_totp(person.pk, actor=actor)
        roles, groups, email = person.roles + roles, person.groups + groups, email or person.email
        return people.update_person(
            person.pk, name=person.username, email=email, roles=roles, groups=groups, actor=actor
        )
