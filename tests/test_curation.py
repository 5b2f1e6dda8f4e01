import random

import polars as pl
import pytest

import mutant_nb as mn
from mutant_nb.corpus.scripts import main_scripts

HINDI = "भारत दक्षिण एशिया में स्थित एक बड़ा देश है।"


def reasons(language, *lines, **options):
    dropped = mn.curate({language: [HINDI, *lines], "other": ["kept"]}, **options)[1]
    return dropped.filter(pl.col("document") > 1)["reason"].to_list()


@pytest.mark.parametrize(
    "line",
    [
        "क्\u200cष और क्\u200dष अलग हैं। ॥ १ ॥",
        "मैंने Google Chrome में अपना email address बदला।",
        "यदि a<b और c>d, तो x² + y² ≥ 2xy।",
        "E = mc^2",
        "sin(x)^2 + cos(x)^2 = 1",
        r"$\frac{a}{b} = \sqrt{x}$",
        "वह 48/2 = <<48/2=24>>24 लाई।",
        "#### 72",
        "उदाहरण:\n    for index in range(10):\n        print(index)\n    for index in range(10):",
        "क्या?! सच में... हाँ!!!",
        "वह आया | वह बैठा | फिर वह चला गया | सब चुप थे |",
    ],
)
def test_indic_text_maths_and_quoted_code_are_kept_as_they_are(line):
    kept, dropped = mn.curate({"hi": [line]})
    assert kept.texts("hi").to_list() == [line] and dropped.is_empty()


def test_source_files_are_kept_whole():
    source = (
        '# Copyright 2020. All rights reserved.\n# ======================\nif x:\n\ty = "</b>"\n'
    )
    kept, dropped = mn.curate({"code": [source, source.upper(), source]})
    assert kept.texts("code").to_list() == [source, source.upper()]
    assert dropped.select("document", "reason").rows() == [(3, "duplicate")]


def test_each_dropped_line_has_its_place_and_reason():
    document = (
        f"{HINDI}\n<p>नमस्ते</p>\n\nदूसरा \u0958\u00ad\n{HINDI[:-1]} \nThis line is all English."
    )
    kept, dropped = mn.curate({"hi": ["पहला", document, "पहला।"]})
    assert kept.texts("hi").to_list() == ["पहला", f"{HINDI}\n\nदूसरा क\u093c"]
    assert dropped.rows() == [
        ("hin_Deva", 2, 2, "markup", "<p>नमस्ते</p>"),
        ("hin_Deva", 2, 5, "duplicate", f"{HINDI[:-1]} "),
        ("hin_Deva", 2, 6, "wrong_script", "This line is all English."),
        ("hin_Deva", 3, 1, "duplicate", "पहला।"),
    ]


@pytest.mark.filterwarnings("ignore:.*text is in Devanagari")
def test_options():
    assert reasons("hi", "<b>क</b>", keep="markup") == []
    assert reasons("hi", "मेरा new laptop computer", min_script_share=0.5) == ["wrong_script"]
    assert reasons("news", "Any script will do under a label.") == []
    assert mn.curate({"en": ["x²"]}, normalizer="nfkc")[0].texts("en")[0] == "x2"
    with pytest.raises(mn.InputError, match="Did you mean 'markup'"):
        mn.curate("missing", keep=["mark-up"])
    with pytest.raises(mn.InputError, match=r"drops every line \(wrong_script\)"):
        mn.curate({"ta": [HINDI]})


def test_a_tokens_script_is_that_of_most_of_its_letters():
    texts = pl.Series([" भारत", "ि", "abc क", "12 ।", "", "ᱥᱟ"])
    expected = ["Devanagari", "Devanagari", "Latin", None, None, "Ol Chiki"]
    assert main_scripts(texts).to_list() == expected


@pytest.mark.slow
def test_flores_is_left_almost_whole(flores):
    dropped = mn.curate(flores)[1]["language"].value_counts()
    assert (dropped["count"] < 0.005 * 1012).all()


def spoil(kind, line, foreign, chance):
    words = line.split()
    return chance.choice(
        {
            "broken_encoding": [
                line.encode().decode("latin-1"),
                line.encode().decode("cp1252", errors="replace"),
                line.encode().decode("cp1252", errors="ignore"),
                line.encode()[1:-4].decode(errors="replace") + "\ufffd",
                line.encode("ascii", errors="replace").decode(),
            ],
            "markup": [
                f'<div class="story">{line}</div>',
                f'{line} <a href="/page/{len(line)}">{words[0]}</a>',
                f"{line}<br>",
                "&nbsp;".join(words),
                f"{{{{Infobox|name={words[0]}}}}} {line}",
                f"[[{' '.join(words[:3])}]] {line}",
                f".c{len(line)} {{ color: red; margin: 0 }}",
            ],
            "boilerplate": [
                f"© {chance.randint(1995, 2025)} {words[0]}. All rights reserved.",
                "This website uses cookies to improve your experience.",
                f"Home | About us | Contact | {words[0].strip(',')} | Sitemap",
                f"Read more: {' '.join(words[:5])}",
                f"https://example.org/{chance.random()}",
            ],
            "symbol_run": [
                chance.choice("=-*_~#.") * chance.randint(8, 60),
                "".join(chance.choices("!@#$%^&*()[]|/\\<>~", k=25)),
                f"{words[0]} {'★' * 15}",
                " ".join("*" * 9),
            ],
            "wrong_script": [foreign],
            "duplicate": [line, f"{line} ", line.upper(), "  ".join(words)],
        }[kind]
    )


KINDS = ["broken_encoding", "markup", "boilerplate", "symbol_run", "wrong_script", "duplicate"]


@pytest.mark.filterwarnings("ignore:.*as wrong_script")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_seeded_junk_is_caught(flores, kind):
    chance, caught, seeded = random.Random(0), 0, 0
    for language, other in [("hi", "en"), ("ta", "hi"), ("ur", "ru"), ("bn", "te"), ("sat", "ur")]:
        clean = flores.texts(language).to_list()
        pairs = zip(clean[:200], flores.texts(other), strict=False)
        junk = [spoil(kind, line, foreign, chance) for line, foreign in pairs]
        # Or a repeat of junk that was missed would count as caught.
        keep = [] if kind == "duplicate" else ["duplicate"]
        dropped = mn.curate({language: clean + junk}, keep=keep)[1]
        caught, seeded = caught + (dropped["document"] > len(clean)).sum(), seeded + len(junk)
    print(kind, caught / seeded)
    assert caught / seeded >= 0.9


@pytest.mark.slow
def test_the_identifier_parts_languages_of_one_script(flores):
    hindi, marathi = (flores.texts(code).head(200).to_list() for code in ("hi", "mr"))
    text = {"hi": hindi + marathi[:100]}
    assert mn.curate(text)[1].is_empty()
    dropped = mn.curate(text, language_id=True)[1].filter(reason="wrong_language")["document"]
    print((dropped > 200).sum(), (dropped <= 200).sum())
    assert (dropped > 200).sum() >= 90 and (dropped <= 200).sum() <= 1
    with pytest.warns(mn.Notice, match="does not know brx_Deva"):
        assert mn.curate({"brx": hindi[:5]}, language_id=True)[1].is_empty()


@pytest.mark.parametrize(
    ("language", "given", "expected"),
    [
        ("hi", "%PRODUCTNAME %PRODUCTVERSION खोलें", "खोलें"),
        ("hi", "फ़ाइल $(ARG1) नहीं मिली %1$S।", "फ़ाइल नहीं मिली।"),
        ("hi", "{ -brand-short-name } में { $count } टैब", "में टैब"),
        ("hi", "नया%PRODUCTNAME%दस्तावेज़ % PRODUCTNAME $name$ में %s", "नयादस्तावेज़ में"),
        ("or", "[PRODUCTNAME] ଖୋଲନ୍ତୁ", "ଖୋଲନ୍ତୁ"),
        ("hi", "देखें {{fullurl:{{#Special:Log}}/delete|page=$1}} लॉग", "देखें लॉग"),
        ("en", "Start %PRODUCTNAME now.", "Start now."),
        *[
            (language, text, text)
            for language, text in [
                ("hi", "इस पर 18%IGST और $1 लगेगा"),
                ("en", "Set $HOME, format it with %s, and pay $5 for {name}."),
                ("hi", "त्रिभुज $ABC$ पर 18 %IGST लगेगा"),
                ("hi", r"यहाँ मान लीजिए कि x = \frac{abcd}{2} + 3 \text{high} होता है"),
                ("en", r"We have y = \frac{{a+b}}{{2}} here."),
                ("en", "Let A = { a } be stored in %APPDATA% on Windows."),
                ("en", "    echo %PRODUCTNAME"),
                ("code", "name = '%PRODUCTNAME'"),
            ]
        ],
    ],
)
def test_placeholders_go_and_the_rest_of_the_line_stays(language, given, expected):
    kept, dropped = mn.curate({language: [f"Fine.\n{given}"]})
    assert kept.texts(language).to_list() == [f"Fine.\n{expected}"] and dropped.is_empty()
    kept, _ = mn.curate({language: [given]}, keep=["placeholder", "wrong_script"])
    assert kept.texts(language).to_list() == [given]


def test_a_line_of_placeholders_is_dropped_with_its_reason():
    _, dropped = mn.curate({"en": ["Fine.", "%FILENAME: %1$S", "{{PLURAL:$1|a page|pages}}"]})
    assert dropped["reason"].to_list() == ["placeholder", "markup"]


@pytest.mark.filterwarnings("ignore:.*tokens asked for")
@pytest.mark.slow
def test_a_recipe_of_format_1_curates_as_it_did(tmp_path):
    text = {"en": [f"Start %PRODUCTNAME {n} times." for n in range(20)]}
    old, new = tmp_path / "old.toml", tmp_path / "new.toml"
    old.write_text("curate = true\nvocab_size = 400")
    same = {"algorithm": "mutant", "vocab_size": 400, "min_count": 1}
    released, today = mn.train(text, recipe=old), mn.train(text, curate=True, **same)
    plain = mn.train(text, normalizer="nfkc", **same)
    assert released.fingerprint == plain.fingerprint
    assert b"PRODUCTNAME" in b" ".join(released.vocabulary["bytes"])
    assert b"PRODUCTNAME" not in b" ".join(today.vocabulary["bytes"])
    for tokenizer in (released, today):
        mn.save_recipe(tokenizer, new)
        assert mn.train(text, recipe=new).fingerprint == tokenizer.fingerprint
    # As the first release saved it.
    del today.recipe["curation_version"], today.recipe["settings"]["trainer_version"]
    today.recipe["settings"]["normalizer"] = "nfkc"
    mn.save_recipe(today, new)
    assert mn.train(text, recipe=new).fingerprint == released.fingerprint
