"""Text and tokenizers that several test files share."""

import json
import shutil
import subprocess

import pytest
from hypothesis import strategies as st

import mutant_nb as mn
from mutant_nb.tokenizer import assemble

AWKWARD = [
    "क्\u200cष और क्\u200dष",
    "▁a ▁ ▅",
    "<0x41> <0x4a> <0x+A> <unk> <unk><unk>",
    "<|end_of_text|><s> <s>",
    "a\0b",
    "👩\u200d👩\u200d👧 ❤️",
    "def f():\n\tif x:\r\n        return  1\n\n",
    " leading and trailing ",
    "\u0958 ﬁ ½ \ufeff \u2028\x85\x0c\x1c",
]
PARTS = [
    *"aAbsZ 1२'.!?।,-/(\n\r\t\xa0\u2028\x1cकि्த\u200c\u200dé中😀▁",
    *("  ", " the", "'ll", "1234", ". ", " है", "<unk>", "<0x41>", "<s>", "<|end_of_text|>"),
]
#: Strings dense in what pre-tokenizers tell apart.
TRICKY_TEXT = st.lists(st.sampled_from(PARTS), max_size=25).map("".join)
ANY_TEXT = st.one_of(st.text(), TRICKY_TEXT)


def byte_tokenizer(name="bytes", *merges):
    """One token a byte, plus these merges, written as `Ġ` strings."""
    alphabet = [assemble.to_symbols(bytes([byte])) for byte in assemble.BYTE_ORDER]
    vocabulary = alphabet + [left + right for left, right in merges]
    return mn.load(assemble.byte_bpe(vocabulary, merges, None), name=name)


def program(name):
    return shutil.which(name) or pytest.skip(f"llama.cpp test: {name} is not on the PATH")


def in_llama_cpp(path, text):
    (source := path.with_suffix(".txt")).write_bytes(text.encode())
    flags = ["--ids", "--no-bos", "--no-escape", "--log-disable"]
    return json.loads(
        subprocess.check_output([program("llama-tokenize"), "-m", path, "-f", source, *flags])
    )


def merges(tokenizer):
    model = json.loads(tokenizer.segmenter.files()["tokenizer.json"])["model"]
    return [tuple(map(assemble.from_symbols, pair)) for pair in model["merges"]]


def values(results, **keys):
    return dict(results.filter(**keys).select("metric", "value").rows())


def saved_model(folder, kind, tied):
    """A tiny model of a real architecture, over bytes and an end marker."""
    import transformers

    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer().segmenter.library, eos_token="<end>"
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {} if kind == "gpt2" else {"intermediate_size": 32, "pad_token_id": 256}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=264, bos_token_id=None, eos_token_id=256, tie_word_embeddings=tied, **sizes
    )
    transformers.set_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config)
    for weight in network.get_output_embeddings().parameters():
        weight.data.normal_(std=0.1)
    network.save_pretrained(folder)
    wrapped.save_pretrained(folder)
    return mn.lm.load_model(folder)


MICRO = {"layers": 1, "width": 16, "heads": 2, "context": 16, "batch": 8}
RUNG = MICRO | {"preset": "cpu-1", "megabytes": 0.004, "vocab_size": 400}

#: Lines that run right to left, each with a number as it must appear from left to right.
NUMBERS = [
    ("قیمت ۱۲۵۰ روپے ہے۔", "۱۲۵۰"),
    ("السعر ١٢٬٣٤٥٫٦٧ ريال", "١٢٬٣٤٥٫٦٧"),
    ("۱۹۴۷/۰۸/۱۴ کو", "۱۹۴۷/۰۸/۱۴"),
    ("سال 2024.5 میں", "2024.5"),
]
#: JavaScript for an element's characters, in the order in which they lie on the screen.
LEFT_TO_RIGHT = """element => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), found = [];
    while (texts.nextNode()) {
        const text = texts.currentNode, glyph = new Range();
        for (let at = 0; at < text.length && !text.parentNode.closest('sub'); at++) {
            glyph.setStart(text, at), glyph.setEnd(text, at + 1);
            const box = glyph.getBoundingClientRect();
            found.push([box.left + box.right, text.data[at]]);
        }
    }
    return found.sort((a, b) => a[0] - b[0]).map(pair => pair[1]).join('');
}"""
