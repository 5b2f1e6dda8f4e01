"""A small data folder to follow the manual with."""

from itertools import product
from pathlib import Path

from mutant_nb.corpus.languages import label
from mutant_nb.corpus.starter import starter_test_text, starter_training_text
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, write_file
from mutant_nb.runtime.ownership import TEXT, writing

_LANGUAGES = ("en", "hi", "or", "ta")
_LONGEST = 500  # characters; training would cut a longer table of Python's help, with a notice


@public
def write_sample(folder: PathLike = "sample", *, overwrite: bool = False) -> Path:
    """Write a small data folder in English, Hindi, Odia and Tamil, with no network.

    Its `train/` holds names of places, dates and units, and Python's help topics. Its `test/`
    holds sentences of the Universal Declaration of Human Rights. That is enough to try every
    function, and far too little to train a good tokenizer.

    Args:
        folder: Where to write it.
        overwrite: Replace files that you wrote or changed. Otherwise they are refused.

    Returns:
        The folder.

    Example:
        >>> mn.write_sample("sample")
        >>> mn.read_corpus("sample/train").languages
        ['eng_Latn', 'hin_Deva', 'ory_Orya', 'tam_Taml']
    """
    parts = {"train": starter_training_text(), "test": starter_test_text()}
    with writing(root := Path(folder).expanduser(), TEXT, overwrite) as draft:
        for (part, text), name in product(parts.items(), _LANGUAGES):
            lines = (f"{line}\n" for line in text[label(name)] if 0 < len(line) <= _LONGEST)
            write_file(draft / part / f"{name}.txt", "".join(lines))
    return root
