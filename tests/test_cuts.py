"""Text with its cuts, as a browser draws it."""

import re
import shutil
import subprocess
from html import escape

import pytest
from fontTools import unicodedata
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import LEFT_TO_RIGHT, NUMBERS, byte_tokenizer

import mutant_nb as mn
from mutant_nb.charts.cuts import font_family

RAW = byte_tokenizer("raw")  # it cuts every letter outside ASCII, so each carries a count


@pytest.fixture(scope="module")
def page(browser):
    return browser.new_page(viewport={"width": 2000, "height": 600})


@pytest.fixture(scope="module")
def installed():
    listed = shutil.which("fc-list") and subprocess.check_output(["fc-list", ":", "family"])
    if b"Noto Sans Tamil" not in (listed or b""):
        pytest.skip("font test: the Noto fonts are not installed")
    return set(re.split("[,\n]", listed.decode()))


@pytest.mark.slow
@pytest.mark.parametrize(("line", "number"), NUMBERS)
def test_digits_stand_in_reading_order(page, line, number):
    page.set_content(mn.charts.tokens(RAW, line).data)
    assert number in page.locator("td div[dir]").evaluate(LEFT_TO_RIGHT)
    assert page.locator("span[style*='svg']").count() == sum(not c.isascii() for c in line)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(st.sampled_from([*"۱۲۵١٢٣12דהaéक₹٪٬.,/-", " د ", " ر "]), min_size=1, max_size=12))
def test_any_line_is_in_the_order_of_the_plain_text(page, parts):
    line = "".join(parts).strip()
    page.set_content(f'{mn.charts.tokens(RAW, line).data}<pre dir="auto">{escape(line)}</pre>')
    drawn, plain = (page.locator(part).evaluate(LEFT_TO_RIGHT) for part in ("td div[dir]", "pre"))
    assert drawn == plain


def test_only_lines_that_run_right_to_left_give_up_their_subscripts():
    html = mn.charts.tokens(RAW, "क\nب\nक").data
    assert html.count("<sub") == 2 and html.count("svg+xml") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "font"),
    [
        ("தமிழ் மிகப் பழமையான செவ்வாய்", "Noto Sans Tamil"),
        ("ଓଡ଼ିଆ", "Noto Sans Oriya"),
        ("ᱥᱟᱱᱛᱟᱲᱤ", "Noto Sans Ol Chiki"),
        ("ہے", "Noto Naskh Arabic"),
    ],
)
def test_every_letter_is_drawn_in_its_scripts_font(page, installed, text, font):
    page.set_content(mn.charts.pieces({"words": list(text.replace(" ", ""))}).data)
    tools = page.context.new_cdp_session(page)
    tools.send("DOM.enable"), tools.send("CSS.enable")
    root = tools.send("DOM.getDocument")["root"]["nodeId"]
    spans = tools.send("DOM.querySelectorAll", {"nodeId": root, "selector": "span"})["nodeIds"]
    used = [tools.send("CSS.getPlatformFontsForNode", {"nodeId": span})["fonts"] for span in spans]
    assert {found["familyName"] for fonts in used for found in fonts} == {font}


@pytest.mark.slow
def test_every_script_that_has_a_noto_font_names_it(installed):
    starts, codes = unicodedata.Scripts.RANGES, unicodedata.Scripts.VALUES
    letters = {code: chr(start) for start, code in zip(starts, codes, strict=True)}
    unnamed = []
    for code, letter in letters.items():
        named = set(re.findall(r"'(.*?)'", font_family(letter)))
        words = unicodedata.script_name(code).lower().split()[:2]
        has_font = any(all(word in name.lower() for word in words) for name in installed)
        unnamed += [code] * (has_font and bool(named) and not named & installed)
    assert len(letters) > 150 and unnamed == []
