"""Which tests each pytest process runs. They mostly wait, so many processes run at once."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

REPORTS = "reports.jsonl"
_FILE = "plan.json"
_SECONDS = {
    "test_disabling_flag_allow_error_cb_on_chord_header": 150,
    "test_flag_allow_error_cb_on_chord_header_on_upgraded_chord": 67,
    "test_enabling_flag_allow_error_cb_on_chord_header": 85,
    "test_error_propagates_from_chord": 60,
    "test_retry": 30,
    "test_large_header": 25,
    "test_chain_to_a_chord_with_large_header": 25,
    "test_large_group": 25,
    "test_nested_chord_header_link_error": 21,
    "test_expired": 17,
}
"""About how long the slowest take, for dealing them out evenly and for their time limits."""


@dataclass(frozen=True)
class Plan:
    shard: int
    shards: int
    only: list[str] | None
    left_out: list[str]

    def write(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls) -> "Plan":
        return cls(**json.loads(Path(_FILE).read_text()))

    def share(self, names: list[str]) -> set[str]:
        """Every shard deals all the tests out in the same way, and keeps its own."""
        wanted = set(names if self.only is None else self.only) - set(self.left_out)
        shares: list[list[str]] = [[] for _ in range(self.shards)]
        for name in sorted(filter(wanted.__contains__, names), key=usual_seconds, reverse=True):
            min(shares, key=lambda share: sum(map(usual_seconds, share))).append(name)
        return set(shares[self.shard])


def usual_seconds(name: str) -> int:
    return _SECONDS.get(name.rpartition("::")[2], 1)
