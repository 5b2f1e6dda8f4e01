"""`mine_identifiers`: the names in code carry their own boundaries."""

import re

import polars as pl

from mutant_nb.corpus.gold import SCHEMA, Gold
from mutant_nb.corpus.languages import CODE
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import CorpusError, SettingError
from mutant_nb.runtime.calls import public

DELIMITERS = "_-"
MAX_LENGTH = 64

# Whole Unicode words first, so that `0xFF` and `größeWert` yield no ASCII fragment.
_CANDIDATE = r"\w+(?:-+[^\W\d]\w*)*"
_CUT = re.compile(
    r"(?<=[^_-])(?=[_-]+[^_-])"  # before an inner run of delimiters
    r"|(?<=[a-z0-9])(?=[A-Z])"  # get|User, utf8|Text
    r"|(?<=[A-Z])(?=[A-Z][a-z])"  # HTTP|Server
)


@public
def mine_identifiers(code: Source, count: int = 2000) -> Gold:
    """Collect the commonest identifiers that have parts, such as `get_user`, for identifier F1.

    Args:
        code: Source code that no tokenizer was trained on, as `read_corpus` takes it.
        count: The most identifiers to take.

    Returns:
        A `Gold` list.

    Example:
        >>> names = mn.mine_identifiers({"code": ["user = getUser(row)"]})
        >>> names.to_polars()["morphs"].to_list()
        [['get', 'User']]
    """
    if not isinstance(count, int) or count < 1:
        raise SettingError(f"count must be a whole number, 1 or more; got {count!r}.")
    corpus = as_corpus(code)
    texts = corpus.texts(CODE) if CODE in corpus.languages else corpus.to_polars()["text"]
    names = texts.str.extract_all(_CANDIDATE).explode().alias("word")
    names = names.filter(names.str.contains(rf"^[A-Za-z_][A-Za-z0-9_-]{{0,{MAX_LENGTH - 1}}}$"))
    ranked = names.value_counts().sort("count", "word", descending=[True, False])["word"]
    rows = [
        (corpus.name, CODE, word, parts) for word in ranked if len(parts := _CUT.split(word)) > 1
    ]
    if not rows:
        raise CorpusError(f"{corpus.name}: no identifier like get_user or getUser. Give it code.")
    return Gold(pl.DataFrame(rows[:count], schema=SCHEMA, orient="row"), "identifier")
