"""What makes a line junk. Each rule is a Polars expression over the column `text`."""

import polars as pl

from mutant_nb.corpus.scripts import scripts_of_language

_text = pl.col("text")

# UTF-8 read as Windows-1252 or Latin-1: a lead byte, then what continuation bytes turn into.
_TAIL = r"[\x{80}-\x{BF}€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_MOJIBAKE = rf"Ã[\x{{80}}-\x{{BF}}]|â€|[à-ï]{_TAIL}{{2}}.?[à-ï]{_TAIL}|(?:[Â-ß]{_TAIL}){{2}}"
_TAGS = (
    "a|b|i|p|u|div|span|li|ul|ol|td|tr|th|table|tbody|h[1-6]|em|strong|font|small|sup|sub|center|"
    "script|style|html|head|body|title|form|button|label|option|nav|footer|header|section|article|"
    "iframe|blockquote|ref|nowiki|gallery"
)
_MARKUP = (
    rf"(?i)</(?:{_TAGS})>|<(?:br|hr) ?/?>|<[a-z][\w:]*(?:\s+[\w:-]+=(?:\"[^\"]*\"|'[^']*'))+\s*/?>"
    r"|<!--|<!doctype|<\?xml|<(?:html|body|div|table|script)>|\[/(?:url|img|quote|b)\]"
    r"|&(?:nbsp|amp|quot|lt|gt|#\d+|#x[0-9a-f]+);"
    r"|\{\{[^{}]*\|[^{}]*\}\}|\{\{\p{L}{4}[^{}]*\}\}|\[\[\p{L}[^\[\]]{3,}\]\]|^\{\||^==+[^=]+==+$"
    r"|\{\s*[a-z-]+\s*:\s*[^;{}]+;[^{}]*\}"
)
_STOCK_PHRASES = (
    r"(?i)all rights reserved|©\s*(?:19|20)\d\d|copyright\s*(?:©|\(c\)|(?:19|20)\d\d)|lorem ipsum"
    r"|(?:uses?|accept(?: all)?) cookies|cookie (?:policy|settings)|enable javascript"
    r"|privacy policy\W+terms|terms (?:of use|of service|(?:and|&) conditions)\W+privacy"
    r"|^\W*(?:click here|read more|share (?:this|on)|subscribe to our|sign up for our|follow us on"
    r"|skip to (?:main )?content|back to top|powered by|log ?in or|advertisement\W*$)"
    r"|सर्वाधिकार सुरक्षित|यहा[ंँ] क्लिक करें|^\W*(?:यह|ये) भी पढ़ें"
)
_MENU = r"^(?:\s*[\p{L}\p{M}][\p{L}\p{M} &]{2,24}\s[|»›>•·]\s){3,}[\p{L}\p{M} &]{2,25}$"
_LINKS_ONLY = r"^(?:\s*(?:https?://|www\.)\S+)+\s*$"
# What interface messages leave for a program to fill in: %PRODUCTNAME, $(ARG1), %1$S, { $count }.
_PLACEHOLDER = (
    r"%[A-Z_]*(?:NAME|VERSION)(?-u:\b)%?|\$\([A-Z]{3,}[\d!]*\)|%\d\$[sSd@]|\{ [-$][A-Za-z][\w-]* \}"
    r"|\{\{[\p{L}#](?:[^{}]|\{\{[^{}]*\}\}){3,}\}\}|[\[{<][A-Z]*PRODUCT[A-Z]*[\]}>]"
    r"|(?:% ?)?PRODUCT(?:NAME|VERSION)%?"  # as translators mistype it
)
# In Latin script these may as well be prose about programs. Shorter ones may be 18 %IGST or $ABCD$.
_PLACEHOLDER_IN_OTHER_SCRIPTS = (
    r"%(?:[A-Z][A-Z_]{4,}|PATH)\d*%?|%[sSd](?-u:\b)|\$[a-z_]{4,}\$|\$[A-Z_]{5,}\d*\$?"
    r"|\{ ?\$?[A-Za-z_-]{4,} ?\}|\[[A-Z_]{8,}\]|<[A-Z_]{4,}>|\$ARG\d"
)
_SYMBOL = r"[^\p{L}\p{M}\p{N}\s\u{200c}\u{200d}]"
_LETTERS = r"[\p{L}\p{M}]"


def _size(pattern: str) -> pl.Expr:
    """The bytes of the line that match."""
    return _text.str.len_bytes() - _text.str.replace_all(pattern, "").str.len_bytes()


def _is_formula() -> pl.Expr:
    operands = _text.str.count_matches(r"\b(?:\d+|[a-zA-Z\p{Greek}])\b")
    words = _text.str.count_matches(rf"{_LETTERS}{{5,}}")
    return _text.str.contains(r"[=≤≥≠≈∑∫√∈→]|\\[a-z]{2}") & (operands > words)


def broken_encoding() -> pl.Expr:
    return _text.str.contains(rf"\x{{FFFD}}|{_MOJIBAKE}|\?{{2,}} \?{{2,}} \?{{2,}}")


def markup() -> pl.Expr:
    return _text.str.contains(_MARKUP)


def without_placeholders(text: pl.Expr, language: str) -> pl.Expr:
    """The rest of the line stays: interface messages are most of some languages' text."""
    is_latin = set(scripts_of_language(language)) <= {"Latin"}
    one = _PLACEHOLDER if is_latin else f"{_PLACEHOLDER_IN_OTHER_SCRIPTS}|{_PLACEHOLDER}"
    some = f"(?:{one})(?: ?(?:{one}))*"
    bare = text.str.replace_all(rf"^{some} ?| {some}(\s|$|\p{{P}})|{some}", "$1")
    return pl.when(text.str.contains(r"\\[a-z]{2,}\{|[_^]\{")).then(text).otherwise(bare)  # LaTeX


def boilerplate() -> pl.Expr:
    stock = _text.str.contains(_STOCK_PHRASES) & (_text.str.len_chars() < 250)
    return stock | _text.str.contains(_MENU) | _text.str.contains(_LINKS_ONLY)


def symbol_run() -> pl.Expr:
    symbols, others = (_text.str.count_matches(p) for p in (_SYMBOL, r"[\p{L}\p{M}\p{N}]"))
    mostly = (symbols >= 6) & (symbols > 2 * others) & ~_is_formula()
    return mostly | _text.str.contains(rf"{_SYMBOL}{{12}}") & ~_is_formula()


def wrong_script(language: str, min_share: float) -> pl.Expr:
    """By bytes, which weighs an Indic or Han letter as about three Latin ones."""
    scripts = "".join(rf"\p{{{name.replace(' ', '_')}}}" for name in scripts_of_language(language))
    if not scripts:
        return pl.lit(False)
    own = _size(rf"[{_LETTERS}&&[{scripts}]]+")
    foreign = _size(rf"[{_LETTERS}--[{scripts}\p{{Inherited}}\p{{Common}}]]{{2,}}")
    return (foreign >= 12) & (own < min_share * (own + foreign)) & ~_is_formula()
