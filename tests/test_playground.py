"""The playground's logic, driven through its controls with no browser.

A test that opens one is slow, since the algorithm that it starts with makes Numba compile.
"""

import json
import re
from html import unescape

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import mutant_nb as mn
from mutant_nb.runtime import progress
from mutant_nb.tokenizer import baselines
from mutant_nb.training.recipe import ALGORITHMS, default_recipe
from mutant_nb.widgets.app import LANGUAGES, MERGES, TOKENS, usual_rivals
from mutant_nb.widgets.replay import MergeList
from mutant_nb.widgets.views import choose_sample

HOSTILE = '<script>alert("x")</script>'


def spans(html):
    """Each span's hover text and content."""
    found = re.findall(r'<span title="([^"]*)"[^>]*>(.*?)(?:<sub.*?</sub>)?</span>', html, re.S)
    return [(unescape(hint), unescape(text)) for hint, text in found]


def drawn(html):
    return [text for _, text in spans(html)]


@pytest.fixture(scope="module")
def raw():
    return mn.train({"en": ["x"]}, "bpe_frequency", 256, name="raw")


@pytest.fixture
def app():
    """Its first merges are a + a, a + b and aa + ab; it then runs out of text."""
    test = {"en": ["aaab aaab", "xyz", "aaab xy aaab aaab"]}
    app = mn.widgets.playground([], {"en": ["aaabdaaabac"]}, test=test, text="aaabd")
    assert app.tokenizer.recipe["settings"]["algorithm"] == "fewest_tokens"
    app.trainer.algorithm.value = "mutant"
    return app


@pytest.mark.slow
def test_typing_redraws_every_ticked_tokenizer(app, raw):
    app.shelf.add(raw)
    app.text.value = "aaabb"
    assert drawn(app.tokens.value) == ["aaab", "b", *"aaabb"]
    assert spans(app.tokens.value)[0][0] == "id 258: bytes 61 61 61 62"
    app.shelf.ticks["raw"].value = False
    assert drawn(app.tokens.value) == ["aaab", "b"]
    app.text.value = ""
    assert drawn(app.tokens.value) == [] and app.status.widget.value == ""


def test_a_grapheme_stays_whole_and_lists_its_cuts(raw):
    html = mn.charts.tokens([raw], "कि").data
    [(hint, text)] = spans(html)
    assert text == "कि" and "dotted" in html and ">6</sub>" in html
    assert re.findall(r"bytes (\w\w)", hint) == ["E0", "A4", "95", "E0", "A4", "BF"]


@pytest.mark.slow
def test_users_text_stays_text(raw):
    app = mn.widgets.playground(
        [mn.load(raw, name=HOSTILE)], {HOSTILE: [HOSTILE]}, test={HOSTILE: ["<script>"]}
    )
    app.text.value = HOSTILE
    assert drawn(app.tokens.value)[-len(HOSTILE) :] == list(HOSTILE)
    app.shelf.source.value = f"./{HOSTILE}"
    app.tabs.selected_index = MERGES
    app.stepper.step.value = app.stepper.step.max
    app.tabs.selected_index = LANGUAGES

    def markup(widget):
        yield widget.value if type(widget).__name__ == "HTML" else ""
        yield getattr(widget, "description", "")
        for child in getattr(widget, "children", ()):
            yield from markup(child)

    page = "".join(markup(app.widget))
    assert "<script" not in page and page.count("&lt;script") > 5


@pytest.mark.slow
def test_every_algorithm_trains_with_a_slider_for_each_number(small_text):
    app = mn.widgets.playground([], {"hi": small_text.texts("hi").head(60)}, text="भारत")
    app.trainer.settings["vocab_size"].value = 300
    for algorithm in ALGORITHMS:
        defaults = default_recipe(algorithm).settings()
        app.trainer.algorithm.value = algorithm
        assert "".join(drawn(app.tokens.value)) == "भारत", app.trainer.status.widget.value
        used = app.tokenizer.recipe["settings"]
        for name, usual in defaults.items():
            if isinstance(usual, bool) or name in ("reserved", "multiple_of", "trainer_version"):
                assert name not in app.trainer.settings
            elif isinstance(usual, int | float):
                expected = 300 if name == "vocab_size" else usual
                assert app.trainer.settings[name].value == used[name] == expected


@pytest.mark.slow
def test_a_slider_trains_again_and_keep_holds_the_old_one():
    app = mn.widgets.playground([], {"en": ["ab cd"] * 2}, text="ab cd")
    app.trainer.algorithm.value = "mutant"
    app.keep.click()
    app.trainer.settings["transition"].value = 1
    assert drawn(app.tokens.value) == ["ab", " cd", "ab cd"]
    app.keep.click()
    assert list(app.shelf.chosen) == ["mutant 260", "mutant 259 transition=1"]  # 4 and 3 merges


@pytest.mark.slow
def test_errors_and_notices_show_in_the_widget(app):
    assert "of the 2,000 tokens asked for" in app.trainer.status.widget.value
    app.shelf.source.value = "./llama44"
    assert "Did you mean &#x27;llama4&#x27;" in app.shelf.status.widget.value
    app.text.value = "b" * 5000
    assert "first 2,000 characters" in app.status.widget.value
    assert len(drawn(app.tokens.value)) == 2000

    app.trainer.algorithm.value = "entropy_patches"
    app.tabs.selected_index = MERGES
    assert "no merges to step through" in app.status.widget.value
    app.trainer.settings["max_length"].value = 1
    assert "max_length must be from 2" in app.trainer.status.widget.value
    assert app.tokenizer is None and app.keep.disabled
    app.trainer.settings["max_length"].value = 2
    assert app.tokenizer and app.trainer.status.widget.value == ""


@pytest.mark.slow
def test_stepping_through_the_merges(app):
    app.tabs.selected_index = MERGES
    seen = [drawn(app.stepper.view.value)]
    for _ in range(3):
        app.stepper.buttons["Next ›"].click()
        seen.append(drawn(app.stepper.view.value))
    assert seen == [list("aaabd"), ["aa", "a", "b", "d"], ["aa", "ab", "d"], ["aaab", "d"]]
    app.text.value = "ab"
    app.stepper.buttons["« Previous change"].click()
    assert app.stepper.step.value == 2 and "id 257" in app.stepper.view.value
    app.stepper.step.value = 0
    app.stepper.buttons["Next change »"].click()
    assert app.stepper.step.value == 2


@pytest.fixture(scope="module")
def two_stage():
    text = ["aaab abab baa aab", "ab ba ab ba aaaa", "कि ab कि aba bab", "b a b a bbb abb"]
    return mn.train({"en": text}, "mutant", 280, transition=0.95, min_count=1)


@settings(max_examples=60)
@given(st.text("ab कि\n", max_size=30), st.integers(0, 24))
def test_a_replay_is_the_library_with_only_the_first_merges(two_stage, text, step):
    model = json.loads(two_stage.segmenter.files()["tokenizer.json"])
    del model["model"]["merges"][step:]
    expected = tokenizers.Tokenizer.from_str(json.dumps(model)).encode(text).ids
    merges = MergeList(two_stage)
    assert [merges.ids[token] for token in merges.replay(text).tokens(step)] == expected


@pytest.mark.slow
def test_a_score_leads_to_its_costliest_sentences(app, raw):
    app.shelf.add(raw)
    app.tabs.selected_index = LANGUAGES
    # Yours takes 3 + 3 + 8 tokens for 7 words; raw bytes take 9 + 3 + 17.
    assert [button.description for button in app.costs.buttons.values()] == ["2.00", "4.14"]
    assert "+1.0" in app.costs.sentences[0].value
    assert drawn(app.costs.sentences[0].value) == list("xyz")
    app.costs.buttons[1, "eng_Latn"].click()
    app.costs.picks[0].click()
    assert (app.text.value, app.tabs.selected_index) == ("aaab aaab", TOKENS)


@pytest.mark.slow
def test_a_tokenizer_that_loses_text_gets_no_score(app):
    app.shelf.add(mn.load(tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))))
    app.tabs.selected_index = LANGUAGES
    assert app.costs.buttons[1, "eng_Latn"].description == "loses text"


def test_any_corpus_gives_a_small_sample_and_unseen_test_text():
    corpus = {
        "en": [f"This is line {n}. It has a second sentence, {n}." for n in range(20_000)],
        "hi": ["".join(f"क{n}" for n in range(300_000))],
        "sat": ["ᱥᱟᱱᱛᱟᱲᱤ"],
    }
    texts = choose_sample(corpus, None, None)
    train, test = (part.to_polars()["text"] for part in (texts.train, texts.test))
    assert 80_000 < train.str.len_bytes().sum() < 105_000 and "ᱥᱟᱱᱛᱟᱲᱤ" in train
    assert texts.test.languages == ["eng_Latn", "hin_Deva"]
    assert not train.str.contains_any(test.filter(test.str.contains("line")).to_list()).any()


@pytest.mark.slow
def test_one_line_of_text_is_too_little_to_score():
    app = mn.widgets.playground([], {"en": ["one line"]})
    app.tabs.selected_index = LANGUAGES
    assert "Too little text" in app.status.widget.value


def test_a_data_folder_brings_its_own_test_text(tmp_path):
    for name, text in {"train/hi.txt": "एक दो", "parallel/set/hi.txt": "तीन। चार।"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    texts = choose_sample(tmp_path, None, None)
    assert texts.train.texts("hi").to_list() == ["एक दो"]
    assert set(texts.test.texts("hi")) == {"तीन।", "चार।"}


def test_without_the_extra_the_rival_is_the_bundled_one(monkeypatch):
    monkeypatch.setattr(baselines.importlib.util, "find_spec", lambda name: None)
    assert usual_rivals() == ["baseline:mutant-indic"]


@pytest.mark.slow
def test_an_overlap_stays_with_the_score(app):
    app.shelf.add(mn.train({"en": ["xyz"]}, "bpe_frequency", 257, name="cheat", min_count=1))
    for view in (LANGUAGES, TOKENS, LANGUAGES):
        app.tabs.selected_index = view
        assert ("training text of cheat" in app.status.widget.value) == (view == LANGUAGES)


@pytest.mark.slow
def test_an_error_goes_with_the_name_that_caused_it(app):
    app.shelf.source.value = "./nothing"
    assert "Cannot load" in app.shelf.status.widget.value
    app.shelf.source.value = ""
    assert app.shelf.status.widget.value == ""


@pytest.mark.slow
def test_open_sentences_stay_when_another_tokenizer_is_unticked(app, raw):
    for name in "abc":
        app.shelf.add(mn.load(raw, name=name))
    app.tabs.selected_index = LANGUAGES
    app.costs.buttons[2, "eng_Latn"].click()
    app.shelf.ticks["a"].value = False
    assert "under b:" in app.costs.heading.value
    assert [button.button_style for button in app.costs.buttons.values()] == ["", "primary", "", ""]
    app.shelf.ticks["b"].value = False
    assert "(yours)" in app.costs.heading.value


@pytest.mark.slow
def test_typed_text_comes_back_after_trying_sentences(app):
    app.tabs.selected_index = LANGUAGES
    for pick in app.costs.picks[:2]:
        pick.click()
    assert app.text.value != "aaabd" and app.back.layout.display is None
    app.back.click()
    assert (app.text.value, app.back.layout.display) == ("aaabd", "none")


@pytest.mark.slow
def test_the_size_is_kept_through_an_algorithm_that_has_none(app):
    app.trainer.settings["vocab_size"].value = 300
    app.trainer.algorithm.value = "entropy_patches"
    assert app.trainer.label() == "entropy_patches"
    app.trainer.algorithm.value = "bpe_frequency"
    assert app.trainer.settings["vocab_size"].value == 300


@pytest.mark.slow
def test_training_shows_its_progress_in_the_widget(app, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", -1)
    seen = []
    app.trainer.status.widget.observe(lambda change: seen.append(change.new), "value")
    app.trainer.settings["vocab_size"].value = 300
    assert any("Training mutant" in html and "<progress" in html for html in seen)
    assert "<progress" not in seen[-1] and capsys.readouterr().err == ""
