"""Restore gaps: the checkpoints that were lost in database restores, according to the site's chain."""

from contextlib import suppress
from dataclasses import dataclass, field

from approvals.models import SITE_CHAIN, Event

RESTORE_NOTICED_KIND, RESTORED_KIND = "site.restore_noticed", "site.restored"


@dataclass
class RestoreGaps:
    # Numbers of lost checkpoints, for restores that the `restored` command has recorded.
    acknowledged_ranges: list[range] = field(default_factory=list)
    # Numbers of lost checkpoints, for restores that were detected but not yet recorded.
    unacknowledged_ranges: list[range] = field(default_factory=list)
    restore_events: list[Event] = field(default_factory=list)

    def covers_range(self, first_number: int, last_number: int) -> bool:
        """Return True if every checkpoint from `first_number` to `last_number` is in an acknowledged gap."""
        for gap in sorted(self.acknowledged_ranges, key=lambda gap: gap.start):
            if first_number in gap:
                first_number = gap.stop
        return first_number > last_number


def read_restore_gaps() -> RestoreGaps:
    """Return the restore gaps recorded in the site's chain.

    A forged event could extend a gap, but the chain would then fail verification.
    """
    events = Event.objects.filter(run_id=SITE_CHAIN, kind__in=[RESTORE_NOTICED_KIND, RESTORED_KIND])
    gaps = RestoreGaps()
    for event in events.order_by("seq"):
        if event.kind == RESTORE_NOTICED_KIND:
            with suppress(ValueError, TypeError, KeyError):
                gaps.unacknowledged_ranges.append(range(event.data["first_lost"], event.data["last_lost"] + 1))
        else:
            gaps.acknowledged_ranges += gaps.unacknowledged_ranges
            gaps.unacknowledged_ranges = []
            gaps.restore_events.append(event)
    return gaps
