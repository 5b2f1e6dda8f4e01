"""What must hold, or be said, before tokenizers are scored on a text."""

from collections.abc import Sequence

from mutant_nb.corpus.corpus import Corpus, corpus_of, count_documents, origin
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.corpus.overlap import count_seen
from mutant_nb.errors import CorpusError, notify, plural
from mutant_nb.tokenizer.tokenizer import Tokenizer


def has_premium(corpus: Corpus) -> bool:
    return corpus.parallel and ENGLISH in corpus.languages


def check_aligned(corpus: Corpus) -> None:
    if ENGLISH not in corpus.languages:
        raise CorpusError(
            f"{corpus.name}: premium needs English. Include it in the files and the languages."
        )
    expected = count_documents(corpus, ENGLISH)
    for language in corpus.languages:
        if (found := count_documents(corpus, language)) != expected:
            raise CorpusError(
                f"{origin(corpus, language)} has {plural(found, 'document')} and "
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


def warn_of_lexicon(tokenizers: Sequence[Tokenizer], gold: Gold) -> None:
    words = corpus_of({"words": gold.to_polars()["word"]}, gold.name)
    for tokenizer in tokenizers:
        lexicon = tokenizer.recipe.get("lexicon", {}).get("words_hash")
        if lexicon and (seen := count_seen(words, lexicon)):
            notify(
                f"{seen:,} of {len(gold):,} test words are in the lexicon of {tokenizer.name}, "
                "which flatters the result. Train with lexicon.without(test)."
            )
