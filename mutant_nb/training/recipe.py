"""An algorithm, and a recipe: an algorithm with every setting that decides its tokenizer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mutant_nb.corpus.gold import Gold
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backend import Segmenter
from mutant_nb.tokenizer.patterns import PreTokenizer, make_rule
from mutant_nb.training.memory import ENGINE_COSTS
from mutant_nb.training.mix.settings import DataSettings
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.scores import SCORES, Score

_REPAYS_COMPILING = 8_000_000
#: Settings that a stored recipe leaves out while they have these values.
OPTIONAL = {
    "portable": False,
    "single_digits": False,
    "chat_template": "",
    "reserved": 0,
    "multiple_of": 1,
}
OPTIONAL_IN_PRUNING = {"cohesion": 0.0, "likeliest": False, "join_stops": False, "alphabet": ""}

Trained = tuple[Segmenter, dict[str, Any]]  # the model, and facts for `recipe.json`


@dataclass(frozen=True)
class Algorithm:
    #: Its score or rule in a line, for the dashboard.
    summary: str
    train: Callable[[Mix, "Recipe"], Trained]
    #: Each of its settings, with the default.
    settings: Mapping[str, Any]
    #: The least and the most, for settings that only this algorithm has.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    #: `auto` is the first where it can be. The last is the fastest on much text.
    engines: tuple[str, ...] = ("numba",)
    score: Score = SCORES["bpe_frequency"]
    #: Peak bytes for each byte of distinct pre-tokens and of text, where not its engine's.
    memory: tuple[int, int] | None = None
    #: Whether it is saved as a Unigram model, which reserves an id for `<unk>`.
    unigram: bool = False
    #: What a multi-word token must stay within.
    within: Literal["sentences", "lines"] = "sentences"
    #: `transition` is a share of the tokens after this many.
    transition_after: int = 0
    lexicon: Literal["none", "optional", "needed"] = "none"

    @property
    def has_vocabulary(self) -> bool:
        return "vocab_size" in self.settings


@dataclass(frozen=True)
class Recipe:
    name: str
    algorithm: Algorithm
    #: Every setting that the algorithm has. The fields after `data` are the usual ones among them.
    values: Mapping[str, Any]
    lexicon: Gold | None = None
    data: DataSettings = field(default_factory=DataSettings)
    vocab_size: int = 256
    pretokenizer: str = "llama4"
    normalizer: str = "none"
    #: Every control token, with those of the chat template and the reserved ones.
    special_tokens: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()
    hold_out: tuple[str, ...] = ()
    engine: str = "auto"
    transition: float = 1.0
    max_words: int = 4

    @property
    def score(self) -> Score:
        return replace(self.algorithm.score, min_count=self.values.get("min_count", 1))

    @property
    def portable(self) -> bool:
        return bool(self.values.get("portable"))

    @property
    def rule(self) -> PreTokenizer:
        grouped = "thousands" if self.portable else "triples"
        digits = "single" if self.values.get("single_digits") else grouped
        closed = bool(self.values.get("join_stops"))
        return replace(make_rule(self.pretokenizer, digits), closed=closed)

    @property
    def reserved(self) -> list[str]:
        """The tokens that are neither bytes nor learned."""
        special = list(self.special_tokens)
        return assemble.unigram_reserved(special) if self.algorithm.unigram else special

    @property
    def room(self) -> int:
        """How many tokens there are to learn."""
        return self.vocab_size - 256 - len(self.reserved)

    @property
    def switch(self) -> int:
        """The size at which stage 1 ends."""
        base = self.algorithm.transition_after
        return min(256 + self.room, base + round(self.transition * (self.vocab_size - base)))

    @property
    def is_custom(self) -> bool:
        return self.score.function not in (score.function for score in SCORES.values())

    def fastest(self, size: int) -> "Recipe":
        """With the engine that gives the same tokenizer soonest from this many bytes of text."""
        repays = size > _REPAYS_COMPILING and self.engine == "auto"
        return self.changed(engine=self.algorithm.engines[-1]) if repays else self

    @property
    def memory_costs(self) -> tuple[int, int]:
        per_pretoken, per_text = ENGINE_COSTS.get(self.engine, ENGINE_COSTS["numba"])
        return self.algorithm.memory or (per_pretoken, per_text if self.transition < 1 else 0)

    def changed(self, **settings: Any) -> "Recipe":
        """The same recipe with other values for those of these usual settings that it has."""
        settings = {name: value for name, value in settings.items() if name in self.values}
        return replace(self, values={**self.values, **settings}, **settings)

    def settings(self) -> dict[str, Any]:
        """What `make_recipe` needs to make this recipe again, as JSON values."""
        values = {k: list(v) if isinstance(v, tuple) else v for k, v in self.values.items()}
        usual = OPTIONAL | OPTIONAL_IN_PRUNING
        values = {k: v for k, v in values.items() if k not in usual or v != usual[k]}
        return {"algorithm": self.name} | values | self.data.settings()
