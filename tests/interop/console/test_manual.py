"""The examples of docs/http-api.md, with curl."""

import json
import re

import pytest

from harness.paths import ROOT
from harness.process import run

pytestmark = pytest.mark.millrace_only


def documents(text: str) -> list[dict]:
    """JSON documents that follow each other, without their timestamps."""
    text, found = re.sub(r'"timestamp":\d+', '"timestamp":0', text).strip(), []
    while text:
        document, end = json.JSONDecoder().raw_decode(text)
        found.append(document)
        text = text[end:].strip()
    return found


def test_the_examples_work_in_their_order(own_broker):
    line = own_broker({"http.listener": "127.0.0.1:0"}).process.wait_for_log("HTTP is at ")
    manual = (ROOT / "docs/http-api.md").read_text().replace("localhost:9644", line.split("http://")[1])
    script = "".join(re.findall(r"^```sh\n(.*?)^```", manual, re.M | re.S))
    answers = documents(run("env", "no_proxy=*", "sh", "-ec", script).stdout)
    assert len(answers) == len([line for line in script.splitlines() if "curl " in line])
    assert [answer for answer in answers if "error" in answer] == []
    assert answers[:2] == documents(re.search(r"^```json\n(.*?)^```", manual, re.M | re.S)[1])
    *_, copied, last_three, _, at_end = answers
    assert [record["offset"] for record in copied["records"]] == list(range(5))
    assert [record["value"] for record in last_three["records"]] == [{"text": "hallo"}, "AP8=", None]
    assert (at_end["records"], at_end["cursor"]) == ([], "0:5")
