"""Enforcement of the deny and review rules on `read_file` for every tool that would show or send a file.

A call that names its files is denied or gets the approval requirements in `apply_file_rules`. A tool that finds
files while it runs, such as `search_files`, checks each one through `ToolContext.file_rules`. The rules on
a tool that changes a file hold for each spelling of its path, in `evaluate_call_rules`.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any
from uuid import UUID

from approvals.audit import keys
from approvals.gate.run_transaction import RunTransaction
from approvals.models import Call, Rule
from approvals.rules.evaluation import RuleEvaluation, build_condition_variables, evaluate_rules, merge_requirements
from approvals.rules.schemas import Json, SchemaNode
from tools import Grants, ToolContext, ToolError, registry
from tools.builtin.files import read_file
from tools.context import FileRules
from tools.files.paths import ResolvedPath, get_shared_folders, normalize_path, resolve_path
from tools.files.spellings import Spelling, SpellingFinder
from tools.files.tables import WORKBOOK_SUFFIXES

CHANGE_TOOL_NAMES = frozenset({"write_file", "edit_file", "delete_file"})
# The built-in tools whose arguments name the files that they show or send.
FILE_TOOL_NAMES = CHANGE_TOOL_NAMES | {"read_file", "send_email"}
READ_SCHEMA = SchemaNode(read_file.schema)
DEFAULT_READ_ARGUMENTS = read_file.validate({"path": ""})


class CallFileRules(FileRules):
    """The `read_file` rules of one policy version, for one call. Holds no reference to the mutable call or run."""

    def __init__(self, run_transaction: RunTransaction, call: Call, rules: list[Rule]) -> None:
        run, policy = run_transaction.run, run_transaction.policy
        agent = policy.agents.get(run.agent_id)
        self._agent_name, self._submitter = agent.name if agent else run.agent_name, policy.people[run.submitter_id]
        self._context = _build_path_context(run_transaction, call)
        self._shared_folder_rules = rules
        # An unconditional rule that covers the call itself restricts no file. Whoever can open a preview can also
        # download the workspace, so a rule that reviews every tool need not remove the diffs of its files.
        self._workspace_rules = [rule for rule in rules if rule.when or not rule.matches_tool(call.tool)]
        is_authorized = call.status == "running"
        self._authorized_paths = _list_named_paths(call) if is_authorized else []
        self._met_requirements = list(call.demands) if is_authorized else []
        is_read_call = call.tool == read_file.name and self._authorized_paths
        self._read_arguments = call.input if is_read_call else DEFAULT_READ_ARGUMENTS

    def is_restricted(self, path: str) -> bool:
        return bool(self.evaluate_path(path))

    def can_read(self, path: str | ResolvedPath) -> bool:
        return str(path) in self._authorized_paths or self._has_approvals(self.evaluate_path(path))

    def can_read_sheet(self, path: ResolvedPath, sheet_name: str) -> bool:
        return self._has_approvals(self.evaluate_path(path, self._read_arguments | {"sheet": sheet_name}))

    def compute_digest(self, path: str, data: bytes) -> str:
        digest = super().compute_digest(path, data)
        if not self.is_restricted(path):
            return digest
        # A plain hash would confirm a guess of the content. `path` keeps equal files from having equal MACs.
        return keys.compute_mac(hashlib.sha256(f"file\0{path}\0{digest}".encode()).hexdigest())

    def evaluate_path(self, path: str | ResolvedPath, arguments: dict[str, Any] | None = None) -> list[RuleEvaluation]:
        """Return the deny and review evaluations of a `read_file` call, for each spelling of `path`.

        `arguments` are the call's other arguments. Without them, the call reads the whole file.
        """
        requested_path = normalize_path(path) if isinstance(path, str) else str(path)
        arguments = arguments or _build_read_arguments(requested_path)
        try:
            resolved_path = resolve_path(self._context, path) if isinstance(path, str) else path
        except ToolError:
            # The shared folder may be available again when the tool runs.
            return _filter_restricting([self._evaluate_read(self._shared_folder_rules, requested_path, arguments)])
        if not (rules := self._shared_folder_rules if resolved_path.shared_folder else self._workspace_rules):
            return []
        evaluate_read = partial(self._evaluate_read, arguments=arguments)
        evaluations = [evaluate_read(rules, requested_path)]
        for spelling in self._spelling_finder.list_other_spellings(requested_path, resolved_path):
            evaluations.append(_evaluate_spelling(rules, spelling, evaluate_read))
        return _filter_restricting(evaluations)

    @cached_property
    def _spelling_finder(self) -> SpellingFinder:
        return SpellingFinder(self._context.workspace)

    def _has_approvals(self, evaluations: list[RuleEvaluation]) -> bool:
        return all(
            evaluation.action == "review"
            and merge_requirements(self._met_requirements, evaluation.requirements) == self._met_requirements
            for evaluation in evaluations
        )

    def _evaluate_read(self, rules: list[Rule], path: str, arguments: dict[str, Any]) -> RuleEvaluation:
        variables = build_condition_variables(
            tool=read_file.name,
            arguments=arguments | {"path": path},
            input_schema=READ_SCHEMA,
            preview=None,
            agent=self._agent_name,
            submitter=self._submitter,
        )
        return evaluate_rules(rules, variables, is_gated=False)


def build_file_rules(run_transaction: RunTransaction, call_id: UUID) -> FileRules:
    """Return the `ToolContext.file_rules` of the call `call_id`, for its preview or, once claimed, its execution."""
    if not (rules := _list_read_rules(run_transaction)):
        return FileRules()
    call = run_transaction.find_call(call_id)
    assert call
    return CallFileRules(run_transaction, call, rules)


def apply_file_rules(run_transaction: RunTransaction, call: Call, evaluation: RuleEvaluation) -> RuleEvaluation:
    """Return `evaluation`, merged with the `read_file` rules that match a file that `call` would show or send."""
    if not ((paths := _list_named_paths(call)) and (rules := _list_read_rules(run_transaction))):
        return evaluation
    file_rules = CallFileRules(run_transaction, call, rules)
    arguments = call.input if call.tool == read_file.name else None
    file_evaluations = [
        file_evaluation for path in paths for file_evaluation in file_rules.evaluate_path(path, arguments)
    ]
    return _merge_evaluations([evaluation, *file_evaluations]) if file_evaluations else evaluation


def evaluate_call_rules(
    run_transaction: RunTransaction, call: Call, rules: list[Rule], variables: Json
) -> RuleEvaluation:
    """Evaluate `rules` on `variables`. If `call` changes a file, deny and review rules see each spelling of it."""
    evaluation = evaluate_rules(rules, variables, is_gated=call.gated)
    restricting_rules = [rule for rule in rules if rule.action != "allow" and rule.when]
    if not (restricting_rules and call.tool in CHANGE_TOOL_NAMES and _is_builtin_call(call)):
        return evaluation
    context, requested_path = _build_path_context(run_transaction, call), normalize_path(call.input["path"])
    try:
        resolved_path = resolve_path(context, requested_path)
    except ToolError:
        # The preview fails with the same error.
        return evaluation

    def evaluate_change(rules: list[Rule], path: str, *, is_shared: bool) -> RuleEvaluation:
        spelled_variables = variables | {"input": variables["input"] | {"path": path}}
        if facts := variables.get("preview"):
            spelled_variables["preview"] = facts | {"path": path, "folder": path.partition("/")[0] if is_shared else ""}
        return evaluate_rules(rules, spelled_variables, is_gated=False)

    spelling_evaluations = []
    for spelling in SpellingFinder(context.workspace).list_other_spellings(requested_path, resolved_path):
        evaluate_path = partial(evaluate_change, is_shared=spelling.path.partition("/")[0] in get_shared_folders())
        spelling_evaluations += _filter_restricting([_evaluate_spelling(restricting_rules, spelling, evaluate_path)])
    return _merge_evaluations([evaluation, *spelling_evaluations]) if spelling_evaluations else evaluation


def is_affected_by_rule(tool_name: str, tool_pattern: str) -> bool:
    """Return True if a rule on `tool_pattern` can match a call of `tool_name`, directly or through its files."""
    return fnmatchcase(tool_name, tool_pattern) or (
        tool_name in FILE_TOOL_NAMES and fnmatchcase(read_file.name, tool_pattern)
    )


def _build_path_context(run_transaction: RunTransaction, call: Call) -> ToolContext:
    agent = run_transaction.policy.agents.get(run_transaction.run.agent_id)
    return ToolContext(run_transaction.run.workspace, str(call.id), agent.grants if agent else Grants())


def _evaluate_spelling(
    rules: list[Rule], spelling: Spelling, evaluate_path: Callable[[list[Rule], str], RuleEvaluation]
) -> RuleEvaluation:
    """Return the evaluation of those of the deny and review `rules` that name `spelling`."""
    if not (matching_ids := _get_matching_rule_ids(evaluate_path(rules, spelling.path))):
        return RuleEvaluation("allow")
    # A rule that also matches `masked_path` does not name this spelling. It has the form "all files but these", and
    # would otherwise match the files that it exempts.
    matching_ids -= _get_matching_rule_ids(evaluate_path(rules, spelling.masked_path))
    return evaluate_path([rule for rule in rules if rule.pk in matching_ids], spelling.path)


def _is_builtin_call(call: Call) -> bool:
    # A user's tool of the same name has its own arguments.
    return call.tool_fingerprint == registry.get_builtin_tools()[call.tool].fingerprint


def _list_read_rules(run_transaction: RunTransaction) -> list[Rule]:
    rules = run_transaction.policy.list_applicable_rules(read_file.name, run_transaction.run.agent_id)
    return [rule for rule in rules if rule.action != "allow"]


def _list_named_paths(call: Call) -> list[str]:
    """Return the paths in the arguments of `call` whose content it would show or send."""
    if not (call.tool in FILE_TOOL_NAMES and _is_builtin_call(call)):
        return []
    if call.tool == "send_email":
        return list(call.input["attachments"])
    # A new file has no content to show, and its preview has no digest.
    if call.tool == "write_file" and not (call.preview and call.preview["facts"]["sha256"]):
        return []
    return [call.input["path"]]


def _build_read_arguments(path: str) -> dict[str, Any]:
    """Return the `read_file` arguments that stand for the whole file `path`."""
    if not path.rstrip(". ").lower().endswith(tuple(WORKBOOK_SUFFIXES)):
        return DEFAULT_READ_ARGUMENTS
    # No value of `sheet` means all sheets. Without one, a condition that depends on it fails, and so matches.
    return {name: value for name, value in DEFAULT_READ_ARGUMENTS.items() if name != "sheet"}


def _filter_restricting(evaluations: list[RuleEvaluation]) -> list[RuleEvaluation]:
    return [evaluation for evaluation in evaluations if evaluation.action != "allow"]


def _get_matching_rule_ids(evaluation: RuleEvaluation) -> set[int]:
    return {match["id"] for match in evaluation.matches}


def _merge_evaluations(evaluations: Sequence[RuleEvaluation]) -> RuleEvaluation:
    """Combine `evaluations`, of which at least one denies or has a review rule's requirement."""
    is_denied = any(evaluation.action == "deny" for evaluation in evaluations)
    deciding_evaluations = [
        evaluation for evaluation in evaluations if evaluation.action == ("deny" if is_denied else "review")
    ]
    matches = {match["id"]: match for evaluation in reversed(evaluations) for match in evaluation.matches}
    # The default requirement (rule 0) is implied by any other, and would let every reviewer reject the call.
    requirements = {
        requirement["rule"]: requirement
        for evaluation in deciding_evaluations
        for requirement in evaluation.requirements
        if requirement["rule"]
    }
    deciding_rules = {rule.pk: rule for evaluation in deciding_evaluations for rule in evaluation.deciding_rules}
    return replace(
        deciding_evaluations[0],
        matches=[matches[rule_id] for rule_id in sorted(matches)],
        requirements=list(requirements.values()),
        deciding_rules=list(deciding_rules.values()),
    )
