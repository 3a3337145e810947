"""Which faults come when. It all follows from the seed, and stays within what Millrace promises."""

from dataclasses import dataclass
from typing import NamedTuple

PROCESS_FAULTS = ["kill", "terminate", "pause"]
POWER_CUT = "kill all"
DISK_FAULTS = ["wipe", "delete folders", "cut tails"]
NETWORK_FAULTS = [
    "isolate",
    "cut from peers",
    "cut one link",
    "cut from controllers",
    "cut from replicas",
    "drop incoming",
    "drop outgoing",
    "block dialing",
    "block being dialed",
]
FAULTS = [*PROCESS_FAULTS, POWER_CUT, *DISK_FAULTS, *NETWORK_FAULTS]
DECK = [*FAULTS, "kill", "kill", "pause", "terminate", "wipe"]
# Failures are detected in 2 s, so the waits fall on both sides of that.
WAITS_S = [0, 0.05, 0.3, 1, 2, 3, 4]


@dataclass(frozen=True)
class Layout:
    brokers: tuple[int, ...]
    controllers: tuple[int, ...]
    min_in_sync: int

    @property
    def nodes(self):
        return sorted({*self.brokers, *self.controllers})

    def __str__(self):
        roles = "3 combined nodes" if self.brokers == self.controllers else "3 brokers and 3 controllers"
        return f"{roles}, min.insync.replicas={self.min_in_sync}"


LAYOUTS = [
    Layout((1, 2, 3), (1, 2, 3), 2),
    Layout((1, 2, 3), (4, 5, 6), 1),
    Layout((1, 2, 3), (1, 2, 3), 1),
    Layout((1, 2, 3), (4, 5, 6), 2),
]


class Fault(NamedTuple):
    kind: str
    node: int
    peer: int

    def __str__(self):
        where = {POWER_CUT: "", "cut one link": f": nodes {self.node} and {self.peer}"}
        return self.kind + where.get(self.kind, f": node {self.node}")


class Round(NamedTuple):
    """A fault begins at its first step and heals at its second. A wait follows each step."""

    steps: list[tuple[Fault, float]]
    # Whether it waits for the cluster to be whole. If not, it hits a recovery.
    starts_whole: bool


def rounds(layout, random):
    deck = []
    while True:
        faults = []
        for _ in range(random.choice([1, 2, 2, 3, 3])):
            deck = deck or random.sample(DECK, len(DECK))
            if (fault := _aim(deck[-1], faults, layout, random)) and fault not in faults:
                faults.append(fault)
                deck.pop()
        has_disk_fault = any(fault.kind in DISK_FAULTS for fault in faults)
        if layout.min_in_sync == 1:
            # After another fault, the lost disk might hold the only copy of a record.
            faults.sort(key=lambda fault: fault.kind not in DISK_FAULTS)
        starts = [(fault, random.choice(WAITS_S)) for fault in faults]
        heals = [(fault, random.choice(WAITS_S[:-2])) for fault in random.sample(faults, len(faults))]
        yield Round(starts + heals, has_disk_fault or random.random() < 0.4)


def _aim(kind, others, layout, random):
    """None if the fault can't join the others: a round loses one disk at most, and stops a node once."""
    stopped = [other for other in others if other.kind not in NETWORK_FAULTS]
    needs_broker = kind in ("delete folders", "cut tails", "cut from replicas")
    nodes = list(layout.brokers) + ([] if needs_broker else layout.nodes)
    if kind not in NETWORK_FAULTS:
        kinds = {other.kind for other in stopped}
        if (stopped and POWER_CUT in {kind, *kinds}) or (kind in DISK_FAULTS and kinds & {*DISK_FAULTS}):
            return None
        nodes = [node for node in nodes if all(other.node != node for other in stopped)]
    node = random.choice(nodes)
    return Fault(kind, node, random.choice([peer for peer in layout.nodes if peer != node]))
