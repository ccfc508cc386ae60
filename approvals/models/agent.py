"""Models for agents, run setups and read-only marks."""

from decimal import Decimal
from fnmatch import fnmatchcase

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from approvals.models.groups import has_common_group
from approvals.models.json_text import JsonText
from approvals.models.person import Person, Role
from tools import Grants, registry

DEFAULT_AGENT = "default"
DEMO_AGENT = "demo"
DEMO_TOOLS = ("demo_find_order", "demo_list_complaints", "demo_refund", "demo_email_customer")
DEFAULT_MODEL = "claude-opus-5-6"
SCRIPTED_MODEL = "scripted-demo"
MAX_TURNS = 1000

validate_model_id = RegexValidator(r"\A[\w.:/@\[\]-]{1,200}\Z", "A model id is one word, such as claude-opus-5-6.")


class Agent(models.Model):
    class Effort(models.TextChoices):
        LOW = "low"
        MEDIUM = "medium"
        HIGH = "high"
        XHIGH = "xhigh"
        MAX = "max"

    name = models.CharField(
        max_length=64,
        unique=True,
        validators=[RegexValidator(r"\A\w[\w .-]*\Z", "Use letters, digits, spaces, . or -")],
    )
    description = models.CharField(max_length=300, blank=True)
    instructions = models.TextField(max_length=200_000, blank=True)
    model = models.CharField(max_length=200, default=DEFAULT_MODEL, validators=[validate_model_id])
    max_turns = models.IntegerField(default=20, validators=[MinValueValidator(1), MaxValueValidator(MAX_TURNS)])
    max_tokens = models.IntegerField(default=16_000, validators=[MinValueValidator(1), MaxValueValidator(128_000)])
    effort = models.CharField(max_length=10, choices=Effort, blank=True)
    budget = models.DecimalField(
        max_digits=9, decimal_places=2, default=Decimal(10), validators=[MinValueValidator(Decimal("0.01"))]
    )
    # Replaces `budget` when the model has no known price.
    token_budget = models.IntegerField(default=2_000_000, validators=[MinValueValidator(1)])
    tools = models.JSONField(default=list, blank=True)
    all_user_tools = models.BooleanField(default=False)
    databases = models.JSONField(default=list, blank=True)
    folders = models.JSONField(default=list, blank=True)
    hosts = models.JSONField(default=list, blank=True)
    # The groups that may use this agent. Empty means every submitter.
    groups = models.JSONField(default=list, blank=True)
    web_search = models.BooleanField(default=False)
    code_execution = models.BooleanField(default=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def scripted(self) -> bool:
        return self.model == SCRIPTED_MODEL

    @property
    def grants(self) -> Grants:
        return Grants(tuple(self.databases), tuple(self.folders), tuple(self.hosts))

    def grants_tool(self, tool_name: str) -> bool:
        # Otherwise an agent granted `*` could report a simulated refund to a real customer.
        if tool_name in DEMO_TOOLS and self.name != DEMO_AGENT:
            return False
        return (self.all_user_tools and tool_name in registry.get_user_tools()) or any(
            fnmatchcase(tool_name, pattern) for pattern in self.tools
        )

    def is_usable_by(self, person: Person) -> bool:
        return person.has_role(Role.SUBMITTER) and (not self.groups or has_common_group(self.groups, person.groups))


class Setup(models.Model):
    """The system prompt, tool definitions and agent settings that runs started with, deduplicated by hash."""

    digest = models.CharField(max_length=64, primary_key=True)
    body_json = models.TextField()

    body = JsonText("body_json")

    def __str__(self) -> str:
        return self.digest


class ReadOnlyMark(models.Model):
    """An admin's declaration that an MCP tool is read-only. Valid only for the definition with `fingerprint`."""

    tool = models.CharField(max_length=64, unique=True)
    fingerprint = models.CharField(max_length=64)

    def __str__(self) -> str:
        return self.tool
