"""Models for rules and their daily sums. `approvals.rules.evaluation` evaluates them."""

from decimal import Decimal
from fnmatch import fnmatchcase

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models

from approvals.models.agent import Agent

MAX_EXPIRY_SECONDS = 366 * 24 * 3600


class Rule(models.Model):
    class Action(models.TextChoices):
        ALLOW = "allow"
        REVIEW = "review"
        DENY = "deny"

    name = models.CharField(max_length=200)
    tool = models.CharField(
        max_length=100, validators=[RegexValidator(r"\A[A-Za-z0-9_*-]+\Z", "Give one tool's name, which may hold *.")]
    )
    # Null means that the rule applies to every agent.
    agent = models.ForeignKey(Agent, models.PROTECT, null=True, blank=True, related_name="rules")
    when = models.TextField(max_length=2000, blank=True)
    action = models.CharField(max_length=10, choices=Action)
    message = models.CharField(max_length=1000, blank=True)

    group = models.CharField(max_length=150, blank=True)
    approvals = models.IntegerField(default=1, validators=[MinValueValidator(1), MaxValueValidator(100)])
    exclude_submitter = models.BooleanField(default=False)
    expires_after = models.IntegerField(
        null=True, blank=True, validators=[MinValueValidator(1), MaxValueValidator(MAX_EXPIRY_SECONDS)]
    )

    max_per_run = models.IntegerField(default=20, validators=[MinValueValidator(1)])
    daily_sum_of = models.CharField(max_length=200, blank=True)
    daily_limit = models.DecimalField(
        max_digits=15, decimal_places=2, null=True, blank=True, validators=[MinValueValidator(Decimal(0))]
    )

    version = models.IntegerField(default=1, editable=False)
    # True once a worker has re-evaluated the already waiting calls against this version.
    applied = models.BooleanField(default=False, editable=False)
    last_error = models.TextField(blank=True, editable=False)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name

    def matches_tool(self, tool_name: str) -> bool:
        return fnmatchcase(tool_name, self.tool)


class RuleDailySum(models.Model):
    """The total amount that an allow rule has auto-approved on one UTC day."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="allowances")
    day = models.DateField()
    # Stored as text, because SQLite would add decimals as floats.
    spent = models.TextField(default="0")

    class Meta:
        db_table = "approvals_allowance"
        constraints = [models.UniqueConstraint(fields=["rule", "day"], name="allowance_one_per_day")]

    def __str__(self) -> str:
        return f"{self.spent} on {self.day}"
