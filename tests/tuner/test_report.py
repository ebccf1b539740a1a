import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import tiletune
from tests.command import call
from tests.samples import bowl_time, write_table

HOSTILE = "<script>alert('$x^$')</script>"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_the_page_is_whole_offline_and_keeps_text_as_text(folder):
    def result(x, y):
        time = [{"name": "time", "value": bowl_time(x, y)}]
        outcome = {"invalidity": "compile" if x == 1 else "correct", "log": f"log {HOSTILE}"}
        return {
            "configuration": {HOSTILE: x, "y": y, "idle": x % 2 * 0},
            "measurements": time,
        } | outcome

    results = [result(x, y) for x in (1, 2, 4, 8, 16) for y in range(6)]
    (folder / "t4.json").write_text(
        json.dumps({"metadata": {"device": HOSTILE}, "results": results})
    )
    tiletune.import_results("t4.json")
    tiletune.tune(write_table(folder / "bowl.csv"), budget=20)
    tiletune.tune(write_table(folder / "failing.csv", ys=[7]))
    assert call("report", "-o", "report.html").returncode == 0
    text = (folder / "report.html").read_text()
    page = Page(text)
    assert "script" not in page.tags
    for words in (
        f"log {HOSTILE}",
        "Refusals by rule",
        "No config passed",
        "replayed from a recording",
        "x=8, y=3",
    ):
        assert words in page.text
    assert all(re.match("#|data:image/svg", each) for each in page.addresses)
    images = [base64.b64decode(each.partition(",")[2]) for each in page.addresses if each[0] != "#"]
    assert len(images) == 8
    assert "<script>alert" in "".join(ElementTree.fromstring(images[3]).itertext())
    assert tiletune.report() == text
    assert call("report", "-o", "tiletune.db").returncode == 2
