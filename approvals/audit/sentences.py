"""Formatting of events as sentences. In a template, `{who}` is the actor and `{tool}` the call's tool.

The other placeholders are keys of the event's data.
"""

from typing import Any

from approvals.audit.actor import MODEL_ACTOR, SYSTEM_ACTOR

SENTENCE_TEMPLATES = {
    "run.submitted": "{who} gave the task.",
    "run.started": "A worker began, with the model {model} and a limit of {max_turns} turns.",
    "run.followed_up": "{who} followed up.",
    "run.results": "The results of turn {turn} joined the conversation.",
    "run.server_calls_closed": "The model's own unfinished calls were closed.",
    "run.budget_renewed": "{who} gave the run its budget again.",
    "run.auto_approval_resumed": "{who} let rules approve calls of this run again.",
    "run.suspension_reduced": "{who} agreed to let rules approve calls again. Other reviewers' rejections still hold.",
    "run.taken_over": "Its worker was lost, and the run went to another.",
    "run.restored": "{who} recorded a restore from a backup. What this run did after that backup is not in its trail.",
    "run.completed": "The run completed.",
    "run.stopped": "The run stopped.",
    "run.failed": "The run failed.",
    "run.cancelled": "{who} cancelled the run.",
    "model.replied": "The model replied, in turn {turn}.",
    "model.discarded": "A reply of the model was discarded, and none of its calls ran.",
    "model.failed": "The model did not answer.",
    "call.proposed": "The model asked for {tool}.",
    "call.parked": "{tool} was put before the reviewers.",
    "call.asked": "The question was put to the submitter.",
    "call.answered": "{who} answered the question.",
    "call.previewed": "{tool} got a new preview.",
    "call.edited": "{who} edited the arguments of {tool}.",
    "call.ruled": "The rules now ask for more on {tool}.",
    "call.reminded": "A reminder about {tool} fell due.",
    "call.rescheduled": "The expiry of {tool} was moved, as the clock had been set back.",
    "call.endorsed": "{who} approved {tool}, which needed somebody else as well.",
    "call.approved": "{who} approved {tool}.",
    "call.allowed": "A rule allowed {tool}.",
    "call.rejected": "{who} rejected {tool}.",
    "call.rejected again": "{tool} did not run, as a reviewer had already rejected the same call.",
    "call.denied": "A rule denied {tool}.",
    "call.expired": "{tool} expired, as nobody responded in time.",
    "call.cancelled": "{tool} was cancelled.",
    "call.started": "{tool} started, as attempt {attempt}.",
    "call.interrupted": "Attempt {attempt} at {tool} was interrupted.",
    "call.succeeded": "{tool} succeeded.",
    "call.failed": "{tool} failed.",
    "call.unknown": "It is not known whether {tool} took effect.",
    "call.resolved happened": "{who} confirmed that {tool} took effect.",
    "call.resolved did_not_happen": "{who} confirmed that {tool} had no effect.",
    "call.resolved run_again": "{who} asked to run {tool} again.",
    "call.late_error": "Attempt {attempt} at {tool} ended with an error, after its deadline.",
    "call.late_result": "Attempt {attempt} at {tool} reported back after Sayso had gone on without it.",
    # Events of the site's chain.
    "site.installed": "Sayso was installed.",
    "site.paused": "{who} paused Sayso.",
    "site.resumed": "{who} ended the pause.",
    "site.clock_set_back": "Sayso found its clock set back by {seconds} seconds, and moved its due times with it.",
    "site.restore_noticed": "Sayso found its database older than checkpoint {last_lost}.",
    "site.restored": "{who} recorded a restore from a backup. What happened after that backup is not in the record.",
    "site.suspended": "{who} ended all sessions, and suspended sign-ins, tokens and runs after a restore.",
    "site.restore_confirmed": "{who} confirmed the people, tokens and rules that were restored.",
    "run.quarantined": "Sayso stopped a run whose record had been altered.",
    "key.rotated": "{who} changed the audit key to {name}.",
    "keys.adopted": "{who} recorded which keys protect sessions and stored secrets.",
    "evidence.exported": "{who} exported a run as evidence.",
    "person.added": "{who} added {name}.",
    "person.changed": "{who} changed the account of {name}.",
    "person.deactivated": "{who} deactivated {name}.",
    "person.reactivated": "{who} reactivated {name}.",
    "person.invited": "{who} made a link for {name} to set a password.",
    "person.uninvited": "{who} withdrew the link of {name}.",
    "person.linked": "{name} was linked to the sign-in provider.",
    "person.signed_in": "{name} signed in.",
    "person.signed_out": "{name} signed out.",
    "person.sign_in_failed": "A sign-in as {name} failed.",
    "password.set": "{who} set the password of {name}.",
    "password.revoked": "{who} removed the password of {name}, which a restore had brought back.",
    "totp.recovery_code_used": "{name} used a recovery code.",
    "totp.recovery_codes_revoked": "{who} removed the recovery codes of {name}, as a restore had brought one back.",
    "totp.enabled": "{name} turned on two-step sign-in.",
    "totp.disabled": "{name} turned off two-step sign-in.",
    "totp.reset": "{who} reset the two-step sign-in of {name}.",
    "sign_in_policy.changed": "{who} changed what signing in takes.",
    "tool.marked": "{who} marked the tool {name} as read-only.",
    "tool.unmarked": "{who} took the read-only mark off the tool {name}.",
}
# Defaults for tokens, agents, rules, channels and exports, whose kinds have the form "<noun>.<verb>".
NAMED_TEMPLATE, UNNAMED_TEMPLATE = "{who} {verb} the {noun} “{name}”.", "{who} {verb} {noun}."


def format_event_sentence(kind: str, actor: str, data: dict[str, Any], tool: str = "") -> str:
    template_variant = "again" if data.get("repeat") else data.get("outcome")
    noun, _, verb = kind.replace("_", " ").partition(".")
    default_template = NAMED_TEMPLATE if data.get("name") not in (None, "", noun) else UNNAMED_TEMPLATE
    template = SENTENCE_TEMPLATES.get(f"{kind} {template_variant}") or SENTENCE_TEMPLATES.get(kind, default_template)
    return template.format_map(data | {"who": _format_actor_name(actor), "tool": tool, "noun": noun, "verb": verb})


def _format_actor_name(actor: str) -> str:
    if actor.startswith("("):
        return {SYSTEM_ACTOR.name: "Sayso", MODEL_ACTOR.name: "The model"}.get(actor, actor[1:-1])
    return actor
