"""The pre-tokens that an extension learns from, as the base would cut them."""

from dataclasses import replace

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import sample_bytes
from mutant_nb.corpus.scripts import main_scripts, script_code, scripts_of_language
from mutant_nb.corpus.shards import batches, utf8
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.assemble import steps_of, to_symbols
from mutant_nb.tokenizer.backend import SPACE_MARKER, Integers
from mutant_nb.tokenizer.patterns import PRETOKENIZERS, make_rule
from mutant_nb.training.adapt.base import Base, Points
from mutant_nb.training.adapt.marks import cuts_at_marks, splitter
from mutant_nb.training.counts import totals
from mutant_nb.training.mix.weights import Mix

_LEAST_SHARE = 0.2  # of the words of a text that names no script, for a script to be its own
_SAMPLE_BYTES = 200_000
_SYMBOLS = np.array(list(map(ord, to_symbols(bytes(range(256))))), np.uint32)
# These blocks also hold the symbols, emoji selectors and byte order mark of any language.
_SHARED = r"\x00-\x7f\u2000-\u2bff\ufe00-\uffff"


def own_characters(mix: Mix) -> str:
    """A class for Polars: what the languages' scripts have and plain English has not."""
    scripts = set()
    for language in mix.sizes:
        if not (found := scripts_of_language(language)):
            text = (
                sample_bytes(mix.corpus, language, _SAMPLE_BYTES)
                .str.extract_all(r"\w+")
                .explode()
                .drop_nulls()
            )
            shares = main_scripts(text).drop_nulls().value_counts(normalize=True, name="share")
            found = shares.filter(pl.col("share") >= _LEAST_SHARE)["script"].to_list()
        scripts |= set(map(script_code, found))
    # By script extension, a danda is Devanagari's and Bengali's, and a middle dot is Latin's too.
    classes = [
        r"\p{sc=Latn}" if code == "Latn" else rf"[\p{{scx={code}}}--\p{{scx=Latn}}]"
        for code in sorted(scripts or {"Latn"})
    ]
    return f"[[{''.join(classes)}]--[{_SHARED}]]"


class Words:
    """Counts by the base's one regex if that keeps words whole, and else by spaces first."""

    def __init__(self, base: Base, mix: Mix, wanted: str | None) -> None:
        self._base, self._splitter, self._are_pretokens = base, splitter(base), True
        library = self._splitter.library
        forms = {step["type"].lower() for step in steps_of(library.normalizer)} - {"sequence"}
        form = next(
            iter(forms & {"nfc", "nfd", "nfkc"}), "nfkc" if "precompiled" in forms else "none"
        )
        match [step for step in steps_of(library.pre_tokenizer) if step["type"] != "Sequence"]:
            case _ if not base.byte_level:  # it may cut nowhere, but its tokens keep to words
                pattern = make_rule("indic", "single").pattern
            case [
                {"pattern": {"Regex": pattern}, "behavior": "Isolated"},
                {"use_regex": False, "add_prefix_space": False},
            ] if forms <= {form} and not cuts_at_marks(base):
                pass
            case _:
                pattern, self._are_pretokens = PRETOKENIZERS["space_prefix"].pattern, False
        table = replace(mix, normalizer=form).counts(pattern)
        #: Columns `pretoken` and `count`, of those that hold a character of the class `wanted`.
        self.counts = table.filter(pl.col("pretoken").str.contains(wanted)) if wanted else table

    def symbols(self) -> tuple[Points, Integers, Integers]:
        """The pre-tokens end to end in the vocabulary's symbols, their ends, and their counts."""
        from mutant_nb.tokenizer.encode.trie import code_points

        table = self.counts
        if not self._are_pretokens:
            parts = []
            with progress("Cutting words", table.height, "word") as bar:
                for batch in batches(table["pretoken"]):
                    parts.append(pl.Series(list(map(self._splitter.pretokens, batch))))
                    bar.update(len(batch))
            table = totals(table.with_columns(pretoken=pl.concat(parts)).explode("pretoken"))
            table = table.drop_nulls()
        elif self._base.byte_level:
            data, ends = utf8(table["pretoken"])
            return _SYMBOLS[np.frombuffer(data, np.uint8)], ends, table["count"].to_numpy()
        elif SPACE_MARKER in self._base.ids:
            table = table.with_columns(pl.col("pretoken").str.replace_all(" ", SPACE_MARKER))
        points, ends = code_points(table["pretoken"])
        return points.copy(), ends, table["count"].to_numpy()
