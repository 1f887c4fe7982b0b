"""Pictures, and report pages in a real browser."""

import base64
import json
import os
import shlex
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import HERE, example
from playwright.sync_api import sync_playwright

import fpverify
from fpverify import Decoder

HOSTILE = ["<img src=x onerror=alert(1)>", '$\\frac$"];&amp;']


def texts(svg):
    return [
        "".join(node.itertext())
        for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    ]


def test_denominators_show_the_stall_and_the_overflow():
    models = {mode: Decoder.load("majority", rounding=mode) for mode in ("nearest-even", "up")}
    figure = fpverify.plot_denominators(models, "a^1000000", **HERE)
    stalling, overflowing = figure.axes[0].lines
    assert [line.get_xydata()[line.get_markevery()].tolist() for line in (stalling, overflowing)] == [
        [[16, 16]],
        [[47, 240]],
    ]
    assert stalling.get_xydata()[-1].tolist() == [1000001, 16]
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "nearest-even: stalls at 16 after 16 terms",
        "up: overflows at term 48",
    ]


def test_the_margin_is_that_of_each_prefix():
    word = "a" * 9 + "b" * 14
    lengths, margins = fpverify.plot_margin("majority", word, **HERE).axes[0].lines[1].get_data()
    logits = np.array([fpverify.run("majority", word[: int(n)]).logits[0] for n in lengths])
    assert (
        len(lengths) == len(word) and margins.tolist() == (logits[:, 3] - logits[:, :3].max(axis=1)).tolist()
    )


def test_a_dfa_stands_beside_a_target_only_if_they_differ(cli, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(example("contains-a") | {"alphabet": HOSTILE}))
    assert cli("plot", "dfa", "m.json", "--words", "", "-o", "two.svg")[0] == 0
    shown = texts((tmp_path / "two.svg").read_bytes())
    assert {"the decoder", "the target", json.dumps(HOSTILE[1])} <= set(shown)
    assert cli("plot", "dfa", "m.json", "-o", "m.dot")[0] == 0
    assert r'[label="\"$\\\\frac$\\\"];&amp;amp;\""];' in (tmp_path / "m.dot").read_text()
    assert cli("plot", "dfa", "contains-a", "--regex", "b*a.*", "-o", "one.dot")[0] == 0
    assert (tmp_path / "one.dot").read_text().count("subgraph") == 1
    assert cli("plot", "margin", "majority", "ab", "-o", "m.PNG")[0] == 0
    assert (tmp_path / "m.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_verdict_shows_in_jupyter_as_text():
    decoder = Decoder.from_json(example("contains-a") | {"alphabet": HOSTILE})
    verdict = fpverify.recognizes(decoder, words=[], **HERE)
    assert "".join(ElementTree.fromstring(verdict._repr_html_()).itertext()) == str(verdict)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, which must ask for nothing else, run nothing, and fit a narrow window."""
    page, events = browser.new_page(viewport={"width": 480, "height": 800}), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: events.append(dialog.message))

    def open_page(name):
        page.goto((tmp_path / name).as_uri())
        assert events == [page.url]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 480
        return page

    yield open_page
    page.close()


def pictures(page):
    sources = page.evaluate("[...document.images].map(image => image.src)")
    return [texts(base64.b64decode(source.partition(",")[2])) for source in sources]


def test_a_questions_page(cli, visit, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(example("majority") | {"alphabet": HOSTILE}))
    assert cli("collapse", "m.json", "--report", "page.html")[0] == 1
    page = visit("page.html")
    text = page.inner_text("body")
    assert all(part in text for part in ("Lemma 5.3", "e4m3, rounding nearest-even", "Rests on:", HOSTILE[0]))
    assert page.inner_text(".badge") == "refuted"
    assert page.inner_text(".parting th") == "layer 0: heads' results"
    assert len(set(page.locator(".parting td").all_inner_texts())) == 2
    denominators, margins = pictures(page)
    assert any("stalls at 16" in label for label in denominators) and "Accept margin" in margins
    assert cli(*shlex.split(page.inner_text("#command"))[1:])[0] == 1


@pytest.mark.slow
def test_a_sweeps_page(cli, visit):
    assert (
        cli("sweep", "equivalent", "majority", "--other-format", "e4m3,e3m2", "--report", "page.html")[0] == 0
    )
    page = visit("page.html")
    assert page.locator("summary .badge").all_inner_texts() == ["proved", "refuted"]
    assert {"proved", "refuted"} <= set(pictures(page)[0])
    page.locator("summary").last.click()
    assert page.locator(".parting").is_visible()
    assert cli(*shlex.split(page.inner_text("details[open] pre"))[1:])[0] == 1


def test_a_suites_page_opens_at_the_failure(cli, visit, tmp_path):
    claim = '[[claim]]\nname = {}\nmodel = "contains-a"\nquestion = "recognizes"\nregex = "{}"\nexpect = "proved"\n'
    (tmp_path / "suite.toml").write_text(
        claim.format('"right"', ".*a.*") + claim.format(json.dumps(HOSTILE[0]), "a.*")
    )
    assert cli("prove", "suite.toml", "--report", "page.html")[0] == 1
    page = visit("page.html")
    assert page.inner_text("h1") == "suite: 1 passed, 1 failed"
    assert HOSTILE[0] in page.inner_text("details[open] summary")
    assert any({"the decoder", "the target"} <= set(labels) for labels in pictures(page))


@pytest.mark.slow
def test_a_picture_can_be_a_pdf(cli, tmp_path):
    for command in (["margin", "majority", "ab"], ["dfa", "contains-a"]):
        assert cli("plot", *command, "-o", "p.pdf")[0] == 0
        assert (tmp_path / "p.pdf").read_bytes().startswith(b"%PDF")
