from itertools import islice, product
from random import Random

import pytest

from chaos.plan import DISK_FAULTS, FAULTS, LAYOUTS, rounds
from chaos.trial import ambushes
from chaos.workers import PROGRAMS, STEPS


def first_rounds(layout, seed):
    return list(islice(rounds(layout, Random(seed)), 200))


def test_the_seed_alone_decides_the_faults():
    assert first_rounds(LAYOUTS[0], 1) == first_rounds(LAYOUTS[0], 1) != first_rounds(LAYOUTS[0], 2)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_every_fault_comes_and_heals_and_no_last_copy_is_destroyed(layout):
    kinds = set()
    for steps, starts_whole in first_rounds(layout, 0):
        faults = [fault for fault, _ in steps]
        starts, heals = faults[: len(faults) // 2], faults[len(faults) // 2 :]
        assert sorted(set(starts)) == sorted(heals)
        kinds.update(fault.kind for fault in starts)
        if lost_disks := [fault for fault in starts if fault.kind in DISK_FAULTS]:
            assert starts_whole
            assert len(lost_disks) == 1
            assert layout.min_in_sync > 1 or lost_disks == starts[:1]
    assert kinds == set(FAULTS)


def test_two_clusters_ambush_each_library_at_each_step():
    first = [pair for number in (1, 2) for pair in islice(ambushes(number), len(STEPS))]
    assert sorted(first) == sorted(product(PROGRAMS, STEPS))
