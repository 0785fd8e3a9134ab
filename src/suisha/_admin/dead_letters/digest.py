"""What an alert says, and sending it through Apprise."""

import hashlib
import logging
from collections.abc import Sequence

from ..._core import extras
from ..._core.errors import ConfigError, SuishaError
from ..._core.specs import Plan
from ..._telemetry.logs import one_line
from . import letters
from .letters import DeadLetter, DeadListing

_MOST_GROUPS = 8
_HARMLESS = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "\uff20", "`": "'"})
"""These characters become lookalikes, since services use them for mentions and links."""


def write(
    plan: Plan, count: int, listing: DeadListing, new: Sequence[DeadLetter], command: str
) -> tuple[str, str]:
    """The title holds nothing of any message, since mail makes a header of it.

    The letters are in brief, so their bodies are redacted.
    """
    [queue] = plan.queues
    groups = letters.grouped(new or listing.letters)
    lines = [f"{count:,} new, and {letters.live_count(listing):,} in all.", ""]
    if listing.is_sample:
        lines.append(f"In a sample of {listing.seen:,}:")
    for group in groups[:_MOST_GROUPS]:
        name = _safe(group.name or group.newest.consumer or "message", 60)
        lines.append(f"{group.count:,} x {name}: {_safe(group.error, 200)}")
    if more := groups[_MOST_GROUPS:]:
        lines.append(f"and {sum(group.count for group in more):,} with other errors")
    if groups:
        sample = groups[0].newest
        arguments = _safe(sample.body, 300)
        lines += ["", f"For example {_safe(sample.id, 100)} {arguments}"]
    lines += ["", f"Once it is fixed, run: {command}"]
    return f"{count:,} dead letter{'s' * (count != 1)} from {queue.name}", "\n".join(lines)


def _safe(text: str, most: int) -> str:
    return one_line(text, most).translate(_HARMLESS)


class Notifier:
    """Its URL is never shown, since that is a secret."""

    def __init__(self, url: str, position: int) -> None:
        extras.need("alerts", "An alert")
        import apprise

        logging.getLogger("apprise").setLevel(logging.CRITICAL)  # It would log the URL.
        self.key = hashlib.sha256(url.strip().encode()).hexdigest()[:12]
        self._name = f"notification URL {position}"
        self._apprise = apprise.Apprise()
        if not self._apprise.add(url.strip()):
            raise ConfigError(
                f"Apprise does not know {self._name}. They look like slack://…, mailtos://… or, "
                "for a webhook, jsons://HOST/PATH."
            )

    def send(self, title: str, body: str) -> None:
        import apprise

        kind, text = apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT
        if not self._apprise.notify(body, title, notify_type=kind, body_format=text):
            raise SuishaError(f"The alert did not reach {self._name}. It will be tried again.")
