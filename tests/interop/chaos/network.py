"""A network namespace for each node, joined to this process's by a router that can drop packets."""

from harness.process import Process, run

CLIENTS = 0


def address_of(host):
    return f"10.77.{host}.2"


class Namespace:
    """It lasts as long as the process that holds it."""

    def __init__(self):
        self._holder = Process("unshare", "--net", "sh", "-c", "echo made; exec cat")
        self._holder.wait_for_lines(1)
        self.pid = self._holder.child.pid
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]


def _ip(enter, commands):
    run(*enter, "ip", "-batch", "-", stdin="".join(command + "\n" for command in commands))


class Network:
    def __init__(self, nodes):
        if run("ip", "-oneline", "address").stdout:
            raise SystemExit("this needs an empty network namespace of its own: start it with scripts/chaos")
        self._router, self._priority = Namespace(), 0
        self._hosts = {node: Namespace() for node in nodes}
        self.enter = {node: host.enter for node, host in self._hosts.items()} | {CLIENTS: []}
        # With a filter on reverse paths, a rule for one direction would stop both.
        settings = "echo 1 >ip_forward; echo 0 >conf/all/rp_filter; echo 0 >conf/default/rp_filter"
        run(*self._router.enter, "sh", "-ec", f"cd /proc/sys/net/ipv4; {settings}")
        for host, enter in self.enter.items():
            gateway, port = f"10.77.{host}.1", f"port{host}"
            own = [
                f"link add name uplink type veth peer name {port} netns {self._router.pid}",
                f"address add {address_of(host)}/24 dev uplink",
                "link set dev lo up",
                "link set dev uplink up",
                f"route add default via {gateway}",
            ]
            _ip(enter, own)
            _ip(self._router.enter, [f"address add {gateway}/24 dev {port}", f"link set dev {port} up"])

    def drop(self, rules):
        """Returns the function that undoes this. The priority tells equal rules of two faults apart."""
        self._priority = self._priority % 1000 + 1
        rules = [f"priority {self._priority} {rule} blackhole" for rule in rules]
        _ip(self._router.enter, (f"rule add {rule}" for rule in rules))
        return lambda: _ip(self._router.enter, (f"rule delete {rule}" for rule in rules))


def packets(source, target):
    """The rules for all that travels one way."""
    return [f"from {address_of(source)} to {address_of(target)}"]


def connections(source, target, port):
    """The rules for connections that one host makes to a port of another. The reverse ones still work."""
    [there], [back] = packets(source, target), packets(target, source)
    return [f"{there} ipproto tcp dport {port}", f"{back} ipproto tcp sport {port}"]
