"""The actor that an event is attributed to: a person, a command, the model or Sayso."""

import getpass
from dataclasses import dataclass

from approvals.models import Person


@dataclass(frozen=True, slots=True)
class Actor:
    # In parentheses unless the actor is a person. Usernames cannot contain parentheses, so the two never collide.
    name: str
    person: Person | None = None
    # The interface that the actor used: "page", "token <token name>" or "command".
    via: str = ""

    @classmethod
    def from_person(cls, person: Person, via: str = "page") -> Actor:
        return cls(person.username, person, via)

    @classmethod
    def from_command_line(cls) -> Actor:
        return cls(f"({getpass.getuser()})", via="command")

    @property
    def id(self) -> int | None:
        return self.person.pk if self.person else None


SYSTEM_ACTOR = Actor("(sayso)")
MODEL_ACTOR = Actor("(model)")
