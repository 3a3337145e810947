"""The commands of docs/deployment.md, and loopback machines to run them on."""

import re
import shlex

from harness.brokers import free_ports
from harness.paths import ROOT
from harness.process import Process
from host import Host

PAGE = ROOT / "docs/deployment.md"


def blocks(heading: str) -> list[str]:
    """The shell blocks between a heading and the next."""
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", PAGE.read_text(), re.M | re.S)[1]
    return re.findall(r"^```sh\n(.*?)^```", section, re.M | re.S)


class Site:
    """One folder of secrets, and three nodes. `kafka1` becomes 127.0.0.11, and each node has its own root."""

    def __init__(self, host: Host, filters: list[list]) -> None:
        self.host, self.filters = host, filters
        self.ports = dict(zip(("9092", "9093", "9094", "9644"), map(str, free_ports(4)), strict=True))
        self.running: dict[int, Process] = {}
        # The digit in each node's host name.
        self.names = {1: 1, 2: 2, 3: 3}
        for node in self.names:
            host.own_folder(f"{node}/etc/millrace")
            host.own_folder(f"{node}/var/lib/millrace")

    def localise(self, script: str) -> str:
        script = re.sub(r"(?<=:)9\d\d\d\b", lambda port: self.ports[port[0]], script)
        script = re.sub(r"kafka(?=[\d$])", "127.0.0.1", script.replace("DNS:", "IP:"))
        script = re.sub(r"/(etc|var/lib)/millrace", rf"{self.host.root}/$ID\g<0>", script)
        return (
            script.replace("sudo ", "").replace("-g millrace", "-g $(id -g)").replace("sleep 1", "sleep 0.1")
        )

    def shell(self, script: str, node: int = 0, check: bool = True):
        return self.host.run(
            "bash", "-eo", "pipefail", "-c", f"ID={node}\n{self.localise(script)}", check=check
        )

    def follow(self, block: str, *nodes: int) -> None:
        """Runs a block on each node, and plays systemd for its last line."""
        script, _, verb = block.partition("sudo systemctl ")
        for node in nodes:
            self.shell(script, node)
            action = shlex.split(verb)[:-1]
            assert action in ([], ["stop"], ["restart"], ["start"], ["enable", "--now"])
            if action in (["stop"], ["restart"]):
                process = self.running.pop(node)
                assert process.stop() == 0, process.report()
            if action not in ([], ["stop"]):
                self.host.filter = self.filters[node % len(self.filters)]
                settings = self.host.root / f"{node}/etc/millrace/server.properties"
                self.running[node] = self.host.launch("millrace", "server", settings)
                self.host.filter = []

    def wait_for(self, *nodes: int) -> None:
        for node in nodes:
            self.running[node].wait_for_log("listening on")
            self.shell(*blocks("Wait for a node"), self.names[node])
