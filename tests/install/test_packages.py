"""The tarball, the .deb and `cargo install`, each installed into a scratch root."""

import gzip
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.paths import BINARIES, ROOT
from harness.process import run
from host import IS_ROOT
from manual import blocks

PACKAGE = ROOT / "scripts/package"
SAMPLE = ROOT / "packaging/server.properties"
AS_ROOT = [] if IS_ROOT else ["fakeroot"]


@pytest.fixture(scope="module")
def packages(shared):
    paths = run(
        PACKAGE, "--fast", "--binaries", BINARIES, "--out", shared / "the packages"
    ).stdout.splitlines()
    return dict(zip(("tarball", "deb"), map(Path, paths), strict=True))


def add_accounts(host):
    (host.root / "etc").mkdir()
    (host.root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (host.root / "etc/group").write_text("root:x:0:\n")


def check_contents(host, prefix, unit):
    """What both kinds have. `prefix` is absolute within the root."""
    share = host.root / prefix[1:] / "share"
    for program in ("millrace", "loadgen"):
        script = share / "bash-completion/completions" / program
        assert program in run("bash", "-c", 'source "$0" && complete -p', script).stdout
        assert (share / f"fish/vendor_completions.d/{program}.fish").stat().st_size > 0
        assert next(share.glob(f"zsh/*/_{program}")).read_text().startswith(f"#compdef {program}")
    for page, flag in {
        "millrace-doctor": "override",
        "millrace-topics": "partitions",
        "loadgen": "throughput",
    }.items():
        assert f"\\-\\-{flag}" in gzip.decompress((share / f"man/man1/{page}.1.gz").read_bytes()).decode()
    assert (share / "doc/millrace/docs/deployment.md").exists()
    assert "MillraceNodeDown" in (share / "millrace/monitoring/alerts.yml").read_text()
    assert f"\nExecStart={prefix}/bin/millrace server " in unit.read_text()
    verify = ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no", f"--root={host.root}"]
    # The root has none of systemd's own units.
    (unit.parent / "sysinit.target").write_text("[Unit]\n")
    verdict = run(*verify, unit)
    assert verdict.stdout + verdict.stderr == ""
    (unit.parent / "sysinit.target").unlink()


def test_the_tarball_installs_and_works(host, packages):
    prefix = host.root / "usr/local"
    prefix.mkdir(parents=True)
    add_accounts(host)
    steps = blocks("From the tarball")[0].replace("sudo systemctl daemon-reload", "").replace("sudo ", "")
    steps = re.sub(r" (?=/usr/|/etc/)", f" {host.root}", steps)
    steps = re.sub(r"systemd-\w+", rf"\g<0> --root={host.root}", steps)
    run(*AS_ROOT, "env", "-C", packages["tarball"].parent, "bash", "-ec", steps)
    assert "\nmillrace:" in (host.root / "etc/passwd").read_text()
    check_contents(host, "/usr/local", prefix / "lib/systemd/system/millrace.service")
    notices = (prefix / "share/doc/millrace/THIRD-PARTY-LICENSES").read_text()
    for expected in ("\nrustls ", "\nopenraft ", "Permission is hereby granted", "Meta Platforms"):
        assert expected in notices
    assert "\ncriterion " not in notices
    host.bin = prefix / "bin"
    host.do_the_main_job(host.adopt_settings(host.root / "etc/millrace/server.properties"))


def test_the_deb_installs_works_and_leaves_the_data(host, packages):
    (host.root / "var/lib/dpkg").mkdir(parents=True)
    add_accounts(host)

    def dpkg(*arguments):
        # The scratch root has no libc, and no shell to run the package's scripts with.
        options = [f"--root={host.root}", "--log=/dev/null", "--force-depends", "--force-script-chrootless"]
        run(
            *AS_ROOT,
            "env",
            "PATH=/usr/sbin:/usr/bin:/sbin:/bin",
            "dpkg",
            *options,
            *arguments,
        )

    dpkg("--install", packages["deb"])
    check_contents(host, "/usr", host.root / "lib/systemd/system/millrace.service")
    account = re.search(r"^millrace:x:(\d+):(\d+):.*nologin$", (host.root / "etc/passwd").read_text(), re.M)
    data, settings = host.root / "var/lib/millrace", host.root / "etc/millrace/server.properties"
    assert [path.stat().st_mode & 0o777 for path in (data, settings.parent)] == [0o750, 0o750]
    if IS_ROOT:
        host.user = int(account[1])
        assert (data.stat().st_uid, settings.parent.stat().st_gid) == (host.user, int(account[2]))
    host.do_the_main_job(host.adopt_settings(settings))

    stored = sorted(data.rglob("*"))
    assert data / "words-0" in stored
    settings.write_text("# changed\n")
    dpkg("--install", packages["deb"])
    dpkg("--remove", "millrace")
    assert (settings.read_text(), (host.bin / "millrace").exists()) == ("# changed\n", False)
    dpkg("--purge", "millrace")
    assert (settings.exists(), sorted(data.rglob("*"))) == (False, stored)


def test_lintian_has_no_error_or_warning(packages):
    # The spelling of the programs' strings takes most of its time, and gives neither.
    run("lintian", "--allow-root", "-X", "binaries/spelling", "--fail-on", "error,warning", packages["deb"])


def test_wrong_arguments_are_explained(tmp_path):
    for arguments, status, cause in [
        (["rpm"], 2, "unknown argument 'rpm'"),
        (["--binaries"], 2, "--binaries needs a folder"),
        (["--binaries", tmp_path], 1, "no program named millrace"),
    ]:
        refusal = run(PACKAGE, *arguments, check=False)
        assert (refusal.returncode, cause in refusal.stderr) == (status, True), refusal.stderr


def test_cargo_installs_both_programs_from_git(host, request):
    profile = request.config.getoption("--cargo")
    if not profile:
        pytest.skip("builds everything: runs with --cargo PROFILE")
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    source = ["--locked", "--git", ROOT.as_uri(), "--rev", commit, "millrace", "loadgen"]
    built = ROOT / os.environ.get("CARGO_TARGET_DIR", "target/cargo-install")
    places = ["--root", host.root / "usr", "--target-dir", built]
    subprocess.run(["cargo", "install", *source, "--profile", profile, *places], cwd=host.root, check=True)
    host.do_the_main_job(host.adopt_settings(SAMPLE))
    assert (
        "100 records sent"
        in host.run("loadgen", "--embedded", "--num-records", 100, "--throughput", -1).stdout
    )
