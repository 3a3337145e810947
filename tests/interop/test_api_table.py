"""docs/compatibility.md lists what the broker advertises."""

import re

import pytest

from harness.paths import ROOT


@pytest.mark.millrace_only
def test_the_table_of_apis_is_the_brokers_answer_to_api_versions(peer):
    def row(api):
        versions = " to ".join(map(str, sorted({api.min_version, api.max_version})))
        return f"| {api.api_key} | {peer.codec.api_names[api.api_key]} | {versions} |"

    advertised = [row(api) for api in peer.call("ApiVersions", 0).api_keys]
    page = (ROOT / "docs/compatibility.md").read_text()
    assert re.findall(r"^\| \d+ \|.*", page, re.MULTILINE) == advertised
