"""The action that exports a run as signed evidence."""

from io import BytesIO
from uuid import UUID

from approvals.audit.actor import Actor
from approvals.audit.events import record_site_event
from approvals.audit.evidence import write_evidence
from approvals.audit.snapshot import snapshot_transaction
from approvals.audit.verification import verify_run
from approvals.gate.errors import ConflictError, NotFoundError
from approvals.models import Role, Run


def build_evidence_file_name(run_id: UUID) -> str:
    return f"sayso-evidence-{run_id}.zip"


def export_evidence(run_id: UUID, *, actor: Actor) -> BytesIO:
    """Return the evidence of the run `run_id` as a ZIP file.

    The setup is included only if `actor` is an auditor or a command, because run pages omit the agent's
    instructions.
    """
    zip_buffer, person = BytesIO(), actor.person
    with snapshot_transaction():
        run = Run.objects.filter(id=run_id).first()
        if not run or (person and not run.is_visible_to(person)):
            raise NotFoundError(f"Run {run_id} does not exist or is not visible to you.")
        if not (verification_result := verify_run(run)).intact:
            raise ConflictError(
                f"Cannot sign evidence: run {run_id} is damaged. {' '.join(verification_result.problems)}"
            )
        write_evidence(
            run, zip_buffer, exported_by=actor.name, include_setup=not person or person.has_role(Role.AUDITOR)
        )
    record_site_event("evidence.exported", actor=actor, run=str(run.id), events=run.seq, head=run.head)
    zip_buffer.seek(0)
    return zip_buffer
