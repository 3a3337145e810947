"""A scratch root that stands for a machine, and an unprivileged user on it."""

import os
from pathlib import Path

from harness.process import Process, run

IS_ROOT = os.geteuid() == 0
NOBODY = 65534
# The ports of the shipped settings may be taken here.
FREE_PORTS = ["--override", "listeners=PLAINTEXT://127.0.0.1:0", "--override", "http.listener=127.0.0.1:0"]


class Host:
    def __init__(self, root):
        self.root, self.processes = root, []
        self.bin = root / "usr/bin"
        self.user = NOBODY if IS_ROOT else os.geteuid()
        # A command that takes a user, and starts a program as that user under a system call filter.
        self.filter = []

    def own_folder(self, path):
        folder = self.root / path
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, self.user, -1)
        return folder

    def as_user(self, *command):
        drop = (
            ["setpriv", f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups"] if IS_ROOT else []
        )
        home = self.own_folder("home")
        clean = ["env", "-i", "-C", home, f"HOME={home}", f"PATH={self.bin}:/usr/bin:/bin"]
        return [*([*self.filter, self.user] if self.filter else drop), *clean, *command]

    def run(self, *command, **options):
        return run(*self.as_user(*command), **options)

    def launch(self, *command):
        self.processes.append(Process(*self.as_user(*command)))
        return self.processes[-1]

    def adopt_settings(self, shipped):
        """A copy of shipped settings whose data folder lies in this root."""
        text = Path(shipped).read_text()
        assert "\nlog.dirs=/var/lib/millrace\n" in text
        copy = self.root / "server.properties"
        copy.write_text(text.replace("=/var/lib/millrace", f"={self.own_folder('var/lib/millrace')}"))
        return copy

    def serve(self, settings, *overrides):
        """Gives the process and its address."""
        flags = [word for override in overrides for word in ("--override", override)]
        broker = self.launch("millrace", "server", settings, *FREE_PORTS, *flags)
        return broker, broker.wait_for_log("listening on ").split("listening on ")[1].split()[0]

    def do_the_main_job(self, settings, *overrides):
        """Records from loadgen and from the command line come back after a restart."""
        report = self.run("millrace", "doctor", settings, *FREE_PORTS, check=False)
        assert report.returncode in (0, 3), report.stdout + report.stderr
        broker, address = self.serve(settings, *overrides)
        at = ["--bootstrap-server", address]
        sent = self.run("loadgen", *at, "--num-records", 500, "--throughput", -1)
        assert "500 records sent" in sent.stdout
        self.run("millrace", "produce", *at, "--topic", "words", stdin="mill\nrace\n")
        assert broker.stop() == 0, broker.report()

        broker, address = self.serve(settings, *overrides)
        consume = ["millrace", "consume", "--bootstrap-server", address, "--from-beginning", "--topic"]
        assert self.run(*consume, "words", "--max-messages", 2).stdout == "mill\nrace\n"
        assert len(self.run(*consume, "perf", "--max-messages", 500, "--json").stdout.splitlines()) == 500
        assert broker.stop() == 0, broker.report()
