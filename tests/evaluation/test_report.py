from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
from PIL import Image

from lowlight.media import report
from lowlight.media.report import Report

DARK, BRIGHT = np.full((20, 30, 3), 10, np.uint8), np.full((20, 30, 3), 200 * 257, np.uint16)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.pictures = [], "", {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "img":
            found = dict(attributes)
            self.pictures[found["alt"]] = Image.open(BytesIO(b64decode(found["src"].partition(",")[2])))

    def handle_data(self, data):
        self.text += data


def test_pictures_are_embedded_the_right_way_round_and_small(tmp_path):
    Image.new("RGB", (3000, 2000), (90, 90, 90)).save(tmp_path / "reference.png")
    page = Report("title")
    page.add("a", DARK, BRIGHT, tmp_path / "reference.png")
    page.write(tmp_path / "page.html")
    pictures = Page(tmp_path / "page.html").pictures
    levels = {name: picture.getpixel((0, 0))[0] for name, picture in pictures.items()}
    assert levels == {"a, before": 10, "a, after": 200, "a, reference": 90}
    assert pictures["a, reference"].size == (1024, 683)


def test_names_stay_text(tmp_path):
    name = '"><script>1</script> & {{ 7 * 7 }} 夜.png'
    page = Report(name)
    page.add(name, DARK, BRIGHT, caption=name)
    page.write(tmp_path / "page.html", {name: name}, [name, "not UTF-8: \udcff"])
    parsed = Page(tmp_path / "page.html")
    assert parsed.tags.count("script") == 1
    assert parsed.text.count(name) == 7
    assert f"{name}, after" in parsed.pictures


def test_a_long_report_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MOST_SHOWN", 2)
    page = Report("title")
    for number in range(5):
        page.add(str(number), DARK, BRIGHT)
    page.write(tmp_path / "page.html")
    parsed = Page(tmp_path / "page.html")
    assert parsed.tags.count("figure") == 2
    assert "3 more are not" in parsed.text
