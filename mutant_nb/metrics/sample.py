"""One tokenizer's tallies on one language, with what is needed to score and sign them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from mutant_nb.corpus.corpus import Corpus, count_documents, origin, text_fingerprint
from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.corpus.overlap import count_seen
from mutant_nb.errors import CorpusError, notify
from mutant_nb.metrics.formulas import MAX_UNKNOWN_RATE, METRICS
from mutant_nb.metrics.tally import Tallies, check_sizes, tally
from mutant_nb.parallel import in_order
from mutant_nb.progress import progress
from mutant_nb.tokenizer.tokenizer import Tokenizer

Tally = Callable[[Tokenizer, Corpus, str, Collection[str], Callable[[int], object]], Tallies]


@dataclass(frozen=True)
class Sample:
    tokenizer: Tokenizer
    corpus: Corpus
    language: str
    text_hash: str
    tallies: pl.DataFrame
    english_hash: str | None = None  # of the text that `english_tokens` counts
    counts: pl.DataFrame | None = None  # of each token

    @property
    def stream(self) -> str:
        """Translations of a sentence are resampled together; other languages apart."""
        return "" if self.corpus.parallel else self.language

    @property
    def flagged(self) -> bool:
        return (self.value("unknown_rate") or 0) > MAX_UNKNOWN_RATE

    def value(self, metric: str) -> float | None:
        value = self.tallies.select(METRICS[metric].expression).item()
        return None if value is None or self.tallies.is_empty() else float(value)


def take_samples(
    tokenizers: Sequence[Tokenizer], corpus: Corpus, metrics: Collection[str], count: Tally = tally
) -> Iterator[list[Sample]]:
    """For each language, a sample from each tokenizer, in the order given."""
    check_sizes(corpus)
    if premium := "premium" in metrics:
        check_aligned(corpus)
    english: dict[str, pl.Series] = {}
    english_hash = text_fingerprint(corpus, ENGLISH) if premium else None
    with progress(f"Evaluating on {corpus.name}", corpus.size * len(tokenizers), "B") as bar:

        def counted(language: str) -> tuple[str, list[Tallies]]:
            found = [count(t, corpus, language, metrics, bar.update) for t in tokenizers]
            return text_fingerprint(corpus, language), found

        languages = sorted(corpus.languages, key=lambda code: code != ENGLISH)
        # Two at once, so that one language's last batch leaves no core idle.
        results = in_order(counted, languages, local=True, threads=2)
        for language, (text_hash, found) in zip(languages, results, strict=True):
            if not count_documents(corpus, language):
                notify(f"{origin(corpus, language)} has no words, so its metrics are null.")
            samples = []
            for tokenizer, part in zip(tokenizers, found, strict=True):
                tallies = part.documents
                if premium:
                    reference = english.setdefault(tokenizer.name, tallies["tokens"])
                    tallies = tallies.with_columns(english_tokens=reference)
                samples.append(
                    Sample(
                        tokenizer, corpus, language, text_hash, tallies, english_hash, part.counts
                    )
                )
            yield samples


def check_aligned(corpus: Corpus) -> None:
    if ENGLISH not in corpus.languages:
        raise CorpusError(
            f"{corpus.name}: premium needs English. Include it in the files and the languages."
        )
    expected = count_documents(corpus, ENGLISH)
    for language in corpus.languages:
        if (found := count_documents(corpus, language)) != expected:
            raise CorpusError(
                f"{origin(corpus, language)} has {found:,} documents and "
                f"{origin(corpus, ENGLISH)} has {expected:,}, but premium needs them aligned. "
                "Mend the files, or leave premium out of the metrics."
            )


def warn_of_overlap(tokenizers: Sequence[Tokenizer], corpus: Corpus) -> None:
    trained_on: dict[str, list[str]] = {}
    for tokenizer in tokenizers:
        if fingerprint := tokenizer.recipe.get("corpus_hash"):
            trained_on.setdefault(str(fingerprint), []).append(tokenizer.name)
    for fingerprint, names in trained_on.items():
        if seen := count_seen(corpus, fingerprint):
            notify(
                f"{seen:,} of {len(corpus):,} test documents in {corpus.name} also occur in the "
                f"training text of {', '.join(names)}, which flatters the result."
            )
