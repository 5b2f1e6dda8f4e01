"""Text with its cuts, as HTML. Styles are inline: JupyterLab strips sheets from stored outputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from itertools import accumulate, cycle, islice
from urllib.parse import quote

import regex
from fontTools import unicodedata
from IPython.display import HTML
from markupsafe import Markup

from mutant_nb.errors import ArgumentError
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.tables import html_table
from mutant_nb.tokenizer.load import distinct_names, load_all, one_or_many
from mutant_nb.tokenizer.tokenizer import Tokenizer

_SHADES = ("#56B4E944", "#E69F0044")
_CUT_INSIDE = ";border-bottom:2px dotted #D55E00"
_MARKED = ";outline:2px solid #0072B2"
_APART = "padding:.15em .1em;margin:0 1px"
# Anything between two spans stops cursive letters joining, and in a line that runs right to left
# it turns a number round. There the spans touch, and a count is a picture behind its span.
_JOINED = "padding:0 0 .45em;font-size:1.2em;line-height:2.6"
_FRAGILE = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}\p{Bidi_Class=AN}\p{Mongolian}]")
_PICTURES = {code: chr(0x2400 + code) for code in range(32)} | {9: "\t", 10: "↵\n"}
# `plaintext` gives each line the direction of its own first letter.
_TEXT = (
    "text-align:start;unicode-bidi:plaintext;white-space:pre-wrap;overflow-wrap:anywhere;"
    "line-height:2.2;font-size:1.1em;padding-bottom:.3em"
)
_LABEL = (
    "font-weight:bold;width:max-content;min-width:min-content;max-width:13em;overflow-wrap:normal"
)
_UNKNOWN_MARK = "⁇"
#: Where Noto's name for a script is not Unicode's.
_NOTO_NAMES = {
    "Arab": ("Naskh Arabic", "Sans Arabic"),
    "Hang": ("Sans CJK KR", "Sans KR"),
    "Hira": ("Sans CJK JP", "Sans JP"),
    "Kana": ("Sans CJK JP", "Sans JP"),
    "Hmnp": ("Serif NP Hmong", "Serif Hmong Nyiakeng"),
    "Merc": ("Sans Meroitic",),
    "Mero": ("Sans Meroitic",),
    "Nkoo": ("Sans NKo",),
    "Phag": ("Sans PhagsPa",),
}
# Every sans-serif font has the first three. Han has other shapes in each country that uses it.
_UNNAMED = {"Latn", "Grek", "Cyrl", "Hani", "Bopo", "Brai", "Zyyy", "Zinh", "Zzzz"}


@public
def tokens(tokenizers: object, text: str) -> HTML:
    """Draw one text under several tokenizers. Hovering shows each token's id and bytes.

    A grapheme is never drawn in pieces. A dotted line marks cuts inside one, and a small figure
    counts its tokens.

    Args:
        tokenizers: One tokenizer or a list. Each is a `Tokenizer`, or anything that `load` takes.
        text: A string.

    Returns:
        HTML, which a notebook shows.

    Example:
        >>> mn.charts.tokens(["mutant-indic", "llama4"], "भारत की नदियाँ")
    """
    loaded = distinct_names(load_all(one_or_many(tokenizers)))
    cuts = {tokenizer.name: Segmentation.of(tokenizer, text) for tokenizer in loaded}
    return HTML(side_by_side(cuts))  # type: ignore[no-untyped-call]


@public
def pieces(rows: Mapping[str, Iterable[str | bytes]]) -> HTML:
    """Draw any lists of pieces, such as pre-tokens, in the way that tokens are drawn.

    Args:
        rows: A dictionary from each label to a list of strings or bytes.

    Returns:
        HTML, which a notebook shows.

    Example:
        >>> mn.charts.pieces({"morphs": ["un", "kind"], "letters": list("unkind")})
    """
    parts = {
        label: [piece.encode() if isinstance(piece, str) else piece for piece in row]
        for label, row in rows.items()
    }
    if not all(isinstance(piece, bytes) for row in parts.values() for piece in row):
        raise ArgumentError(
            "pieces takes strings or bytes. For a tokenizer's, use its tokens(text)."
        )
    cuts = {label: Segmentation(clusters(row), row) for label, row in parts.items()}
    return HTML(side_by_side(cuts))  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Cluster:
    """Whole graphemes, and the byte length of each token that spells them."""

    text: str
    sizes: list[int]


def clusters(tokens: list[bytes]) -> list[Cluster]:
    """Join neighbouring tokens until they end where a grapheme does."""
    tokens = [token or _UNKNOWN_MARK.encode() for token in tokens]
    data = b"".join(tokens)
    graphemes = regex.findall(r"\X", data.decode(errors="surrogateescape"))
    ends = set(accumulate(len(g.encode(errors="surrogateescape")) for g in graphemes))
    found, start, sizes = [], 0, []
    for token, end in zip(tokens, accumulate(map(len, tokens)), strict=True):
        sizes.append(len(token))
        if end in ends:
            found.append(Cluster(data[start:end].decode(errors="replace"), sizes))
            start, sizes = end, []
    return found


@dataclass(frozen=True)
class Segmentation:
    """One text under one tokenizer."""

    clusters: Sequence[Cluster]
    tokens: Sequence[bytes]
    ids: Sequence[int] | None = None
    #: A token to draw a frame around.
    marked: bytes | None = None

    @classmethod
    def of(cls, tokenizer: Tokenizer, text: str) -> "Segmentation":
        tokens = tokenizer.tokens(text)
        ids = tokenizer.encode(text) if tokenizer.vocab_size else None
        return cls(clusters(tokens), tokens, ids)

    @classmethod
    def from_clusters(cls, found: Sequence[Cluster]) -> "Segmentation":
        data = iter("".join(cluster.text for cluster in found).encode())
        return cls(found, [bytes(islice(data, size)) for part in found for size in part.sizes])

    def html(self) -> str:
        text = "".join(cluster.text for cluster in self.clusters)
        # The classes keep MathJax away from text that holds dollar signs.
        return (
            f'<div dir="auto" class="tex2jax_ignore mathjax_ignore" '
            f'style="{_TEXT};{font_family(text)}">{"".join(self._spans(text))}</div>'
        )

    def _spans(self, whole: str) -> Iterator[str]:
        fragile = [bool(_FRAGILE.search(line)) for line in whole.split("\n")]
        end = line = 0
        for cluster, shade in zip(self.clusters, cycle(_SHADES)):
            start, end = end, end + len(cluster.sizes)
            first, line = line, line + cluster.text.count("\n")
            joined = any(fragile[first : line + 1 - cluster.text.endswith("\n")])
            style = f"border-radius:3px;background-color:{shade};{_JOINED if joined else _APART}"
            text = escape(cluster.text.translate(_PICTURES))
            if (count := end - start) > 1:
                style += _CUT_INSIDE + (_count_as_background(count) if joined else "")
                text += "" if joined else f'<sub style="font-size:.6em">{count}</sub>'
            if self.marked in self.tokens[start:end]:
                style += _MARKED
            hint = escape("\n".join(map(self._hint, range(start, end))))
            yield f'<span title="{hint}" style="{style}">{text}</span>'

    def _hint(self, index: int) -> str:
        token = self.tokens[index]
        content = f"bytes {token.hex(' ').upper()}" if token else "unknown"
        return content if self.ids is None else f"id {self.ids[index]}: {content}"


def side_by_side(rows: Mapping[str, Segmentation]) -> str:
    """A table with a row for each label: its number of tokens, and the text."""
    cells = (
        (
            Markup(f'<div style="{_LABEL}">{wrappable(label)}</div>'),
            Markup(f'<div title="tokens" style="white-space:nowrap">{len(row.tokens):,}</div>'),
            Markup(row.html()),
        )
        for label, row in rows.items()
    )
    return html_table((), cells, (False, True, False))


def font_family(text: str) -> str:
    """CSS that names the Noto font of each script in `text`. Those not installed are skipped.

    Left to choose, a browser draws some Indic letters as boxes.
    """
    scripts = sorted(set(map(unicodedata.script, set(text))) - _UNNAMED)
    names = [
        f"'Noto {name}'"
        for code in scripts
        for name in _NOTO_NAMES.get(code)
        or (f"{kind} {unicodedata.script_name(code)}" for kind in ("Sans", "Serif"))
    ]
    return f"font-family:{','.join([*names, 'sans-serif'])}"


def spelled(token: bytes) -> str:
    r"""A token as text, with any part of a character as bytes: `क\xe0\xa4`."""
    return token.decode(errors="backslashreplace").translate(_PICTURES | {9: "␉", 10: "↵"})


def wrappable(label: str) -> str:
    """HTML for a label that may also wrap after `=` and `/`, and so never inside a word."""
    return escape(label).replace("=", "=<wbr>").replace("/", "/<wbr>")


@cache
def _count_as_background(count: int) -> str:
    width = 6 * len(str(count))
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} 10"><text y="8" '
        f'font-size="10" font-family="sans-serif" fill="#D55E00">{count}</text></svg>'
    )
    return (
        f";background-image:url('data:image/svg+xml,{quote(picture)}');background-repeat:no-repeat;"
        f"background-position:center bottom;background-size:min(100%,{width * 0.065:.2f}em) .65em"
    )
