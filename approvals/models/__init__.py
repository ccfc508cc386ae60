"""The Django models, re-exported from one module per subject."""

from approvals.models.agent import Agent, ReadOnlyMark, Setup
from approvals.models.audit import AuditKey, Checkpoint, CheckpointHead
from approvals.models.call import Call
from approvals.models.event import SITE_CHAIN, Event
from approvals.models.index import DailyStatistic, IndexedRun, IndexEntry, IndexProgress
from approvals.models.metrics import MetricCounter
from approvals.models.notifications import Channel, Message, Notice, Topic
from approvals.models.person import Invitation, Person, Role, SignInPolicy, Token
from approvals.models.rule import Rule, RuleDailySum
from approvals.models.run import PartialResponse, Run
from approvals.models.site import ClockReading, ModelRateLimit, Site, Worker

__all__ = [
    "SITE_CHAIN",
    "Agent",
    "AuditKey",
    "Call",
    "Channel",
    "Checkpoint",
    "CheckpointHead",
    "ClockReading",
    "DailyStatistic",
    "Event",
    "IndexEntry",
    "IndexProgress",
    "IndexedRun",
    "Invitation",
    "Message",
    "MetricCounter",
    "ModelRateLimit",
    "Notice",
    "PartialResponse",
    "Person",
    "ReadOnlyMark",
    "Role",
    "Rule",
    "RuleDailySum",
    "Run",
    "Setup",
    "SignInPolicy",
    "Site",
    "Token",
    "Topic",
    "Worker",
]
