import pytest

from chaos.replicas import difference
from harness.batches import batch, record

OLD, OTHER, NEW = (
    batch(record(value, key), base_offset=offset)
    for offset, (key, value) in enumerate([(b"k", b"old"), (b"j", b"other"), (b"k", b"new")])
)
OTHER_EPOCH = batch(record(b"new", b"k"), base_offset=2, leader_epoch=9)


@pytest.mark.parametrize(
    ("segments", "agree", "agree_if_compacted"),
    [
        ([OLD, OTHER + NEW], True, True),
        ([OTHER + NEW], False, True),
        ([OLD + OTHER + OTHER_EPOCH], False, True),
        ([OLD + OTHER], False, False),
        ([OLD + NEW], False, False),
        ([], False, False),
    ],
)
def test_replicas_may_differ_only_in_where_they_roll_and_what_they_compact(
    tmp_path, segments, agree, agree_if_compacted
):
    folders = [tmp_path / "one", tmp_path / "two"]
    for folder, contents in zip(folders, [[OLD + OTHER + NEW], segments], strict=True):
        folder.mkdir()
        for index, data in enumerate(contents):
            (folder / f"{index:020}.log").write_bytes(data)
    assert (difference(folders) is None) == agree
    assert (difference(folders, is_compacted=True) is None) == agree_if_compacted


def test_replicas_that_are_all_missing_do_not_agree(tmp_path):
    assert "missing" in difference([tmp_path / "one", tmp_path / "two"])
