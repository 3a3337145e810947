"""The secured cluster of docs/deployment.md, from the page's commands and under the sandboxes' filters."""

import json

from harness.process import wait_for
from manual import Site, blocks
from sandboxes import PROFILES, confining

ALL = (1, 2, 3)
SHOP = "--command-config shop.properties"
ADMIN = "--command-config admin.properties"


def send(site, value):
    site.shell(f"echo {value} | millrace produce {SHOP} --topic orders")


def orders(site):
    ends = site.shell(f"millrace offsets {SHOP} --topic orders").stdout.split()
    count = sum(int(end.split(":")[2]) for end in ends)
    read = f"millrace consume {ADMIN} --topic orders --from-beginning --max-messages {count}"
    return sorted(site.shell(read).stdout.split())


def committed(site):
    rows = site.shell(f"millrace groups {SHOP} --describe --group shop").stdout.splitlines()
    offsets = sorted(row.split()[1:4] for row in rows if row.startswith("shop "))
    assert any(offset == "1" for _, _, offset in offsets), rows
    return offsets


def rename_the_third(site):
    lines = (
        blocks("Make the secrets")[0].replace("in 1 2 3", "in 3").replace("kafka$ID", "kafka4").splitlines()
    )
    site.shell("\n".join(line for line in lines if "=authority" not in line and ".password" not in line))
    site.shell("sed -i s/kafka3/kafka4/g node-?.properties")
    site.names[3] = 4


def set_up(site):
    site.shell(*blocks("Make the secrets"))
    site.shell(*blocks("Write the settings"))
    site.follow(*blocks("Start each node"), *ALL)
    site.wait_for(*ALL)
    grant, use = blocks("Let an application in")
    site.shell(grant)
    for node in ALL:
        ask = f"millrace topics {SHOP} --bootstrap-server kafka{node}:9092 --list"
        wait_for(lambda ask=ask: site.shell(ask, check=False).stdout == "orders\n", "the user and its ACLs")
    assert site.shell(use).stdout == "first\n"


def check_the_locks(site):
    report = site.shell("millrace doctor /etc/millrace/server.properties --json", 1, check=False)
    levels = {(it["check"], it["level"]) for it in json.loads(report.stdout)}
    mine = {"listener", "tls", "secrets", "settings", "folder"}
    assert {it for it in levels if it[0] in mine} == {(check, "ok") for check in mine}, report.stdout

    other = site.shell(f"millrace topics {SHOP} --create --topic other", check=False)
    assert "TOPIC_AUTHORIZATION_FAILED" in other.stderr
    for port in (9093, 9094):
        # Only the nodes' own login is good there.
        ask = f"millrace topics {ADMIN} --bootstrap-server kafka1:{port} --list"
        assert site.shell(ask, check=False).returncode == 1
    get = "curl -s -o /dev/null -w %{http_code} --cacert ca.pem https://kafka1:9644/metrics"
    logins = ["", '-u "shop:$(cat shop.password)"', '-u "admin:$(cat admin.password)"']
    assert [site.shell(f"{get} {login}").stdout for login in logins] == ["401", "403", "200"]


def test_the_cluster_is_set_up_upgraded_restored_and_repaired(host, programs):
    host.bin = programs
    site = Site(host, [confining(make(), host.own_folder(name)) for name, make in PROFILES.items()])
    set_up(site)
    check_the_locks(site)

    for node in ALL:
        site.follow(*blocks("Upgrading"), node)
        site.wait_for(node)
    send(site, "second")

    offsets = committed(site)
    stop, copy, start = blocks("Back up")
    for block in (stop, copy, start):
        site.follow(block, *ALL)
    site.wait_for(*ALL)
    send(site, "mistake")
    site.shell(f"millrace users {ADMIN} --delete shop")
    for block in (stop, *blocks("Restore"), start):
        site.follow(block, *ALL)
    site.wait_for(*ALL)
    assert orders(site) == ["first", "second"]
    assert committed(site) == offsets

    # Each in turn, so that in the end no original disk is left.
    for node in ALL:
        site.running.pop(node).kill()
        site.shell("find /var/lib/millrace /etc/millrace -mindepth 1 -delete", node)
        send(site, f"without-{node}")
        if node == 3:
            rename_the_third(site)
        site.follow(*blocks("Start each node"), node)
        site.wait_for(node)
    assert orders(site) == ["first", "second", "without-1", "without-2", "without-3"]
    assert committed(site) == offsets
