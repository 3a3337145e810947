import os

import pytest

from soak.gauges import Sample, growth, sample

STEADY = Sample(memory_mib=20, descriptors=40, threads=10)


@pytest.mark.parametrize("name", Sample._fields)
def test_a_slow_leak_is_found(name):
    samples = [STEADY._replace(**{name: getattr(STEADY, name) + step / 4}) for step in range(100)]
    [finding] = growth(samples)
    assert finding.startswith(name)


def test_warming_up_and_a_spike_are_no_leak():
    samples = [Sample(1, 1, 1)] * 20 + [STEADY] * 75 + [Sample(90, 90, 60)] * 5
    assert growth(samples) == []


def test_an_open_file_is_counted():
    before = sample(os.getpid())
    with open(__file__):
        assert sample(os.getpid()).descriptors > before.descriptors
