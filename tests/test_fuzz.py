"""Damaged files are read, or refused with an `InputError`. `FUZZ_EXAMPLES` makes the run longer."""

import base64
import contextlib
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_formats import STORED
from test_reading import write
from test_resaved import CSV, SEMICOLONS

import mutant_nb as mn
from mutant_nb.training.recipe import read_recipe

pytestmark = pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 30)))

SCRAPS = [
    *(bytes([byte]) for byte in b"\"',;\t\n\r\\[]{}=:+-. 09\0\xff"),
    *(b"", b"\\ud800", b"\xef\xbb\xbf", b"null", b"nan", b"1e999", b"9" * 30, b" @@", b"^.*$"),
]
EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 4), st.sampled_from(SCRAPS)), max_size=4
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 2**70, 0.5, float("inf"), "", "a", "hi", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "lang", "hi", "data", "name", "\ud800"]), inner)
    ),
    max_leaves=6,
)
TOKENS = [base64.b64encode(token).decode() for token in (b"a", b"b", b"ab")]
TEKKEN = {
    "config": {"pattern": ".+", "default_vocab_size": 4, "default_num_special_tokens": 1},
    "vocab": [{"rank": rank, "token_bytes": token} for rank, token in enumerate(TOKENS)],
}
PATCHES = {"entropy_patches": 1, "order": 1, "min_length": 1, "max_length": 4}
PATCHES |= {"contexts": [1, 353], "surprising": [0, 1]}
RECIPE = json.loads((STORED / "tokenizer" / "recipe.json").read_bytes())
TOML = """vocab_size = 300
special_tokens = ["<s>"]
transition = 0.9
curate = {min_script_share = 0.5, keep = ["markup"]}
mix = {hi = 0.5, en = 0.5}
budgets = {Latin = 0.4, Devanagari = 0.6}
"""


def use_tokenizer(path):
    if path.name == "recipe.json":
        path = write(
            path.parent, "tokenizer.json", (STORED / "tokenizer/tokenizer.json").read_bytes()
        )
    tokenizer = mn.load(path, pattern="gpt2")
    tokenizer.save(path.parent / "saved")
    if tokenizer.vocab_size:  # patches would compile their kernel
        tokenizer.tokens("ab a")


def read_leniently(path):
    mn.read_corpus(path, skip_bad_lines=True)


SAMPLES = {
    "en.csv": ('Title\nid;lang;text\n1;hi;"नाव; ""क""\nख"\n2;en;boat\n', read_leniently),
    "en.tsv": ('lang\ttext\nhi\t"नाव\nen\tboat\n', read_leniently),
    "en.jsonl": ('{"lang": "hi", "text": "नाव\\n"}\n' * 3, read_leniently),
    "gold.csv": ('word,morphs\n"unkind",un+kind\nboats,boat+s\n', mn.read_morphology),
    "eng.tsv": ("boats\tboat @@s\t100\nrowed\trow @@ed\t100\n", mn.read_morphology),
    "hin.tsv": ("चलना\tचलता\tV;PRS\nनाव\tनावें\tN;PL\n", mn.read_morphology),
    "r.csv": (CSV, mn.load_results),
    "s.csv": (SEMICOLONS, mn.load_results),
    "r.toml": (TOML, read_recipe),
    "ranks": ("".join(f"{token} {rank}\n" for rank, token in enumerate(TOKENS)), use_tokenizer),
}
DOCUMENTS = {
    "en.json": ({"lang": "hi", "data": [{"text": "a"}], "en": ["b"]}, read_leniently),
    "tekken.json": (TEKKEN, use_tokenizer),
    "patches.json": (PATCHES, use_tokenizer),
    "recipe.json": (RECIPE, use_tokenizer),
}


@pytest.mark.parametrize("name", SAMPLES)
@fuzz
@given(EDITS)
@pytest.mark.slow
def test_damaged_bytes(tmp_path, name, edits):
    text, read = SAMPLES[name]
    content = text.encode()
    for place, width, scrap in edits:
        place %= len(content) + 1
        content = content[:place] + scrap + content[place + width :]
    with contextlib.suppress(*[mn.InputError] * bool(edits)):
        read(write(tmp_path, name, content))


def replaced(data, value):
    """`value` with one part, at any depth, swapped for something else."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 5:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    changed = value.copy()
    changed[key] = replaced(data, value[key])
    return changed


@pytest.mark.parametrize("name", DOCUMENTS)
@fuzz
@given(st.data())
@pytest.mark.slow
def test_json_of_the_wrong_shape(tmp_path, name, data):
    document, read = DOCUMENTS[name]
    with contextlib.suppress(mn.InputError):
        read(write(tmp_path, name, json.dumps(replaced(data, document))))
