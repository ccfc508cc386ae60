"""Views that list, create, edit, delete and backtest rules."""

from typing import Any

from django.contrib import messages
from django.db.models import FETCH_RAISE
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from approvals.actions.config.backtest import backtest_rule
from approvals.actions.config.rule_warnings import describe_reviewer_shortage, list_rule_warnings
from approvals.actions.config.rules import (
    READER_ROLES,
    create_rule,
    delete_rule,
    get_rule,
    list_rule_tools,
    update_rule,
)
from approvals.gate.errors import ConflictError, InvalidInputError
from approvals.gate.policy import get_current_policy
from approvals.models import Role, Rule
from approvals.rules.schemas import SchemaNode
from approvals.views.access import get_request_actor, get_request_person, require_roles
from approvals.views.admin.rule_examples import RULE_EXAMPLES, get_rule_example
from approvals.views.admin.rule_form import ACTION_DESCRIPTIONS, RuleForm
from approvals.views.forms import add_action_errors
from tools import registry

ACTION_SORT_ORDER = ["deny", "review", "allow"]  # Strictest first.
MAX_DISPLAYED_ARGUMENTS = 30


@require_safe
@require_roles(*READER_ROLES)
def list_rules(request: HttpRequest) -> HttpResponse:
    people = get_current_policy().people.values()
    queryset = Rule.objects.select_related("agent").fetch_mode(FETCH_RAISE)
    rules = sorted(queryset, key=lambda rule: (rule.tool, ACTION_SORT_ORDER.index(rule.action)))
    rules_with_shortages = [(rule, describe_reviewer_shortage(rule, people)) for rule in rules]
    return render(request, "admin/rules.html", {"rules": rules_with_shortages, "examples": RULE_EXAMPLES})


@require_roles(Role.ADMIN)
def add_rule(request: HttpRequest) -> HttpResponse:
    example_values = get_rule_example(request.GET.get("example", ""))
    initial_values = {"action": "review", "tool": request.GET.get("tool", "")} | example_values
    return _handle_rule_form(request, Rule(**initial_values))


@require_roles(*READER_ROLES)
def show_or_edit_rule(request: HttpRequest, rule_id: int) -> HttpResponse:
    rule = get_rule(rule_id)
    if request.method == "POST" or get_request_person(request).has_role(Role.ADMIN):
        return _handle_rule_form(request, rule)
    context = {
        "rule": rule,
        "reviewer_shortage": describe_reviewer_shortage(rule, get_current_policy().people.values()),
    }
    return render(request, "admin/rule_summary.html", context)


@require_POST
@require_roles(Role.ADMIN)
def remove_rule(request: HttpRequest, rule_id: int) -> HttpResponse:
    delete_rule(rule_id, actor=get_request_actor(request))
    messages.success(request, "Deleted the rule. Calls that already wait keep what it demanded of them.")
    return redirect("rules")


@require_POST
@require_roles(Role.ADMIN)
def show_backtest(request: HttpRequest, rule_id: int | None = None) -> HttpResponse:
    """Render the backtest panel for the unsaved form values in `request`, as changes to rule `rule_id` if it is set."""
    form_data = request.POST.copy()
    form_data["name"] = form_data.get("name", "").strip() or "This rule"
    form, context = RuleForm(form_data, Rule()), dict[str, Any]()
    if form.is_valid():
        try:
            backtest = backtest_rule(form.build_field_values(), rule_id, actor=get_request_actor(request))
            context = {"backtest": backtest, "warnings": list_rule_warnings(backtest.rule, get_current_policy())}
        except InvalidInputError as error:
            add_action_errors(form, error)
    tools = list_rule_tools(Rule(tool=form.cleaned_data["tool"])) if "tool" in form.cleaned_data else []
    argument_names = list(dict.fromkeys(name for tool in tools for name in SchemaNode(tool.schema).property_names))
    return render(
        request,
        "admin/backtest.html",
        context | {"form": form, "argument_names": argument_names[:MAX_DISPLAYED_ARGUMENTS]},
    )


def _handle_rule_form(request: HttpRequest, rule: Rule) -> HttpResponse:
    form, actor = RuleForm(request.POST if request.method == "POST" else None, rule), get_request_actor(request)
    if form.is_valid():
        try:
            if rule.pk:
                saved_rule = update_rule(
                    rule.pk, form.build_field_values(), version=form.cleaned_data["version"], actor=actor
                )
            else:
                saved_rule = create_rule(form.build_field_values(), actor=actor)
        except (InvalidInputError, ConflictError) as error:
            add_action_errors(form, error)
        else:
            messages.success(request, f"Saved the rule “{saved_rule.name}”.")
            for warning in list_rule_warnings(saved_rule, get_current_policy()):
                messages.warning(request, warning)
            return redirect("rules")
    people = get_current_policy().people.values()
    context = {
        "form": form,
        "rule": rule,
        "action_descriptions": ACTION_DESCRIPTIONS,
        "tool_names": sorted(registry.get_local_tools()),
        "reviewer_shortage": describe_reviewer_shortage(rule, people) if rule.pk else "",
    }
    return render(request, "admin/rule.html", context, status=422 if form.errors else 200)
