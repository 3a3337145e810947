"""Consumer groups, as seen through the console consumer and the groups tool."""

import pytest

from harness.members import await_shares
from harness.tools import Tools, table


@pytest.fixture
def member(tools, keep):
    def start(topic, group, client_id):
        settings = {
            "client.id": client_id,
            "heartbeat.interval.ms": 300,
            "auto.commit.interval.ms": 300,
            "session.timeout.ms": 8000,
        }
        flags = " ".join(f"--command-property {key}={value}" for key, value in settings.items())
        line = f"consume --topic {topic.name} --group {group} --from-beginning {flags}"
        return keep(tools.start(line))

    return start


@pytest.mark.parametrize("maker", ["kafka", "millrace"])
def test_the_first_consumer_gets_a_generated_group_and_brings_the_offsets_topic(
    own_broker, connect, keep, maker
):
    tools = Tools(maker, own_broker())
    peer = connect(tools.broker)
    values = peer.spread(peer.create_topic(5, name="numbers"), 5, "number")
    assert tools.lines("topics --list") == ["numbers"]
    consumer = keep(tools.start("consume --topic numbers --from-beginning"))
    assert sorted(consumer.wait_for_lines(5)) == values
    [group] = tools.lines("groups --list")
    assert group.startswith("console-consumer-")
    assert tools.lines("topics --list") == ["__consumer_offsets", "numbers"]


def test_a_second_member_takes_a_share_and_reads_nothing_again(tools, peer, member):
    topic, group = peer.create_topic(5), peer.new_group()
    old = peer.spread(topic, 5, "old")
    members = {"first": member(topic, group, "first")}
    assert sorted(members["first"].wait_for_lines(5)) == old

    members["second"] = member(topic, group, "second")
    shares = await_shares(peer, group, [2, 3])
    new = peer.spread(topic, 5, "new")
    peer.await_committed(group, dict.fromkeys(range(5), 2))
    rows = table(tools.run(f"groups --describe --group {group}"))
    columns = "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "CLIENT-ID"
    assert sorted([row[column] for column in columns] for row in rows) == sorted(
        [str(index), "2", "2", "0", name] for name, share in shares.items() for index in share
    )

    for name, before in (("first", old), ("second", [])):
        members[name].stop()
        assert sorted(members[name].lines) == sorted(before + [new[i] for i in shares[name]])


def test_a_group_without_members_shows_its_lag_and_can_be_reset(tools, peer, member):
    topic, group = peer.create_topic(5), peer.new_group()
    values = peer.spread(topic, 5, "a")
    consumer = member(topic, group, "only")
    peer.await_committed(group, dict.fromkeys(range(5), 1))
    reset = f"groups --reset-offsets --group {group} --topic {topic.name} --to-earliest --execute"
    refused = tools.attempt(reset)
    assert "inactive" in refused.stdout + refused.stderr
    consumer.stop()

    values += peer.spread(topic, 5, "b")
    rows = table(tools.run(f"groups --describe --group {group}"))
    columns = "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "CONSUMER-ID"
    assert [[row[column] for column in columns] for row in rows] == [["1", "2", "1", "-"]] * 5

    assert [row["NEW-OFFSET"] for row in table(tools.run(reset))] == ["0"] * 5
    consume = f"consume --topic {topic.name} --max-messages 10"
    assert sorted(tools.lines(f"{consume} --group {group}")) == values
    assert sorted(tools.lines(f"{consume} --group {peer.new_group()} --from-beginning")) == values


def test_a_grown_topic_gives_each_member_a_partition_and_a_spare_takes_over(tools, peer, member):
    topic, group = peer.create_topic(), peer.new_group()
    written = peer.spread(topic, 1, "before")
    tools.run(f"topics --alter --topic {topic.name} --partitions 3")
    peer.topic(topic.name, 3)
    members = {name: member(topic, group, name) for name in "abcd"}
    everyone = list(members.values())

    def write_to_all(sizes, round_number):
        """Returns the name of a member that has a partition."""
        shares = await_shares(peer, group, sizes)
        values = peer.spread(topic, 3, f"round{round_number}")
        written.extend(values)
        peer.await_committed(group, {0: round_number + 1, 1: round_number, 2: round_number})
        for name, share in shares.items():
            for index in share:
                reader, value = members[name], values[index]
                reader.wait_for(lambda reader=reader, value=value: value in reader.lines, value)
        return next(name for name, share in shares.items() if share)

    stopped = write_to_all([1, 1, 1, 0], 1)
    members[stopped].stop()
    write_to_all([1, 1, 1], 2)
    members[stopped] = member(topic, group, stopped)
    everyone.append(members[stopped])
    killed = write_to_all([1, 1, 1, 0], 3)
    members[killed].kill()
    assert killed not in await_shares(peer, group, [1, 1, 1])
    write_to_all([1, 1, 1], 4)
    assert sorted(line for each in everyone for line in each.lines) == sorted(written)
