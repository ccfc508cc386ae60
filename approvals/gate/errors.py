"""Exceptions for refused actions. Each has an HTTP `status` and a message that is shown to the actor."""


class ActionError(Exception):
    status = 400


class NotAllowedError(ActionError):
    status = 403


class NotFoundError(ActionError):
    status = 404


class ConflictError(ActionError):
    status = 409


class InvalidInputError(ActionError):
    """A validation error. `problems` maps each invalid field to its error message."""

    status = 422

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(" ".join(f"{field}: {message}" if field else message for field, message in problems.items()))
        self.problems = problems


class TooManyRequestsError(ActionError):
    status = 429
