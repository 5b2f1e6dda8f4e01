"""Text with its cuts, as HTML. Styles are inline: JupyterLab strips sheets from stored outputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle, islice

import regex
from IPython.display import HTML

from mutant_nb.tokenizer.graphemes import Cluster, clusters
from mutant_nb.tokenizer.load import distinct_names, load_all
from mutant_nb.tokenizer.tokenizer import Tokenizer

_SHADES = ("#56B4E944", "#E69F0044")
_CUT_INSIDE = ";border-bottom:2px dotted #D55E00"
_MARKED = ";outline:2px solid #0072B2"
# The styles of a span and of its count. Anything between two spans stops cursive letters joining.
_APART = "padding:.15em .1em;margin:0 1px", ""
_JOINED = "padding:.15em 0;position:relative", "position:absolute;left:0;bottom:-1em;line-height:1"
_CURSIVE = regex.compile(r"[\p{Arabic}\p{Syriac}\p{Nko}\p{Mongolian}]")
_PICTURES = {code: chr(0x2400 + code) for code in range(32)} | {9: "\t", 10: "↵\n"}
# `plaintext` gives each line the direction of its own first letter.
_TEXT = (
    "text-align:start;unicode-bidi:plaintext;white-space:pre-wrap;overflow-wrap:anywhere;"
    "line-height:2.2;font-size:1.1em;padding-bottom:.3em"
)


def spelled(token: bytes) -> str:
    r"""A token as text, with any part of a character as bytes: `क\xe0\xa4`."""
    return token.decode(errors="backslashreplace").translate(_PICTURES | {9: "␉", 10: "↵"})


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
        # The classes keep MathJax away from text that holds dollar signs.
        return (
            f'<div dir="auto" class="tex2jax_ignore mathjax_ignore" '
            f'style="{_TEXT}">{"".join(self._spans())}</div>'
        )

    def _spans(self) -> Iterator[str]:
        end = 0
        for cluster, shade in zip(self.clusters, cycle(_SHADES)):
            start, end = end, end + len(cluster.sizes)
            box, count = _JOINED if _CURSIVE.search(cluster.text) else _APART
            style = f"border-radius:3px;background:{shade};{box}"
            text = escape(cluster.text.translate(_PICTURES))
            if end - start > 1:
                style += _CUT_INSIDE
                text += f'<sub dir="ltr" style="font-size:.6em;{count}">{end - start}</sub>'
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
    cell = "padding:.3em .7em;border-bottom:1px solid #8884"
    body = "".join(
        f'<tr><th style="{cell};text-align:left;white-space:nowrap">{escape(label)}</th>'
        f'<td style="{cell};text-align:right" title="tokens">{len(row.tokens):,}</td>'
        f'<td style="{cell}">{row.html()}</td></tr>'
        for label, row in rows.items()
    )
    return f'<table style="border-collapse:collapse;table-layout:auto;margin-left:0">{body}</table>'


def tokens(tokenizers: Iterable[object], text: str) -> HTML:
    """One text under several tokenizers. Hovering shows each token's id and bytes."""
    loaded = distinct_names(load_all(tokenizers))
    return _shown({tokenizer.name: Segmentation.of(tokenizer, text) for tokenizer in loaded})


def pieces(rows: Mapping[str, Iterable[str | bytes]]) -> HTML:
    """Any lists of pieces, such as pre-tokens, drawn as tokens are."""
    parts = {
        label: [piece.encode() if isinstance(piece, str) else piece for piece in row]
        for label, row in rows.items()
    }
    return _shown({label: Segmentation(clusters(row), row) for label, row in parts.items()})


def _shown(rows: Mapping[str, Segmentation]) -> HTML:
    return HTML(side_by_side(rows))  # type: ignore[no-untyped-call]
