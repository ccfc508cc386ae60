"""The HTTP API. Each endpoint reads its input, calls one action and renders the result."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI
from ninja.errors import AuthenticationError, ValidationError

from approvals.api import agents, audit, calls, lists, metrics, pause, rules, runs, tools
from approvals.api.auth import TokenAuth, TokenSuspendedError
from approvals.api.serializers import build_json_response
from approvals.gate.errors import ActionError, InvalidInputError, TooManyRequestsError
from approvals.search.indexer import IndexNotReadyError

api = NinjaAPI(title="Sayso", version="1", auth=TokenAuth(), docs_decorator=login_not_required)
api.add_router("", runs.router)
api.add_router("", calls.router)
api.add_router("", lists.router)
api.add_router("", agents.router)
api.add_router("", rules.router)
api.add_router("", tools.router)
api.add_router("", pause.router)
api.add_router("", metrics.router)
api.add_router("", audit.router)


@api.exception_handler(ActionError)
def handle_action_error(request: HttpRequest, error: ActionError) -> HttpResponse:
    problems = {"problems": error.problems} if isinstance(error, InvalidInputError) else {}
    response = build_json_response({"detail": str(error), **problems}, error.status)
    if isinstance(error, TooManyRequestsError):
        response["Retry-After"] = "1"
    return response


@api.exception_handler(ValidationError)
def handle_validation_error(request: HttpRequest, error: ValidationError) -> HttpResponse:
    # A location starts with "body" and the parameter's name, or with "query", "path" or "header".
    field_paths = [
        ".".join(map(str, error_detail["loc"][2 if error_detail["loc"][0] == "body" else 1 :]))
        for error_detail in error.errors
    ]
    return handle_action_error(
        request,
        InvalidInputError(
            {
                field_path: f"{error_detail['msg']}."
                for field_path, error_detail in zip(field_paths, error.errors, strict=True)
            }
        ),
    )


@api.exception_handler(IndexNotReadyError)
def handle_index_not_ready_error(request: HttpRequest, error: IndexNotReadyError) -> HttpResponse:
    return build_json_response({"detail": str(error)}, 503)


@api.exception_handler(AuthenticationError)
def handle_authentication_error(request: HttpRequest, error: AuthenticationError) -> HttpResponse:
    default_detail = "The Authorization header is missing or invalid. Send `Authorization: Bearer TOKEN`."
    response = build_json_response(
        {"detail": str(error) if isinstance(error, TokenSuspendedError) else default_detail}, 401
    )
    response["WWW-Authenticate"] = "Bearer"
    return response
