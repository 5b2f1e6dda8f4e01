"""Where a name leads: to a bundled tokenizer, an installed package, or the model hub."""

import ast
import importlib.util
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from mutant_nb.errors import InputError, UnavailableError
from mutant_nb.runtime.cache import once
from mutant_nb.runtime.files import bundled, digest, to_json
from mutant_nb.runtime.progress import notebook_bar
from mutant_nb.tokenizer.formats.config import (
    AS_PYTHON,
    CONFIG,
    CONFIGS,
    MERGES,
    MODEL_FILES,
    NETWORK,
    WORDPIECES,
)

#: Before a baseline's name, it says that no file or folder of that name is meant.
PREFIX = "baseline:"
PRETRAINED = "mutant-indic"
BUNDLED = (PRETRAINED, "mutant-indic-plus")
HUB_BASELINES = {
    "gpt2": "openai-community/gpt2",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "gemma3": "google/gemma-3-1b-it",
    "o200k": "openai/gpt-oss-20b",
    "qwen3": "Qwen/Qwen3-0.6B",
    "deepseek-v3": "deepseek-ai/DeepSeek-V3",
    "sarvam": "sarvamai/sarvam-1",
    "sutra": "TWO/sutra-mlt256-v2",
}
BASELINES = (*BUNDLED, "llama4", "llama3", "tekken", *HUB_BASELINES)
#: The baselines that come as rank files, by their number of ranks.
RANKED = {200_000: "llama4", 128_000: "llama3", 130_072: "tekken"}


def baseline_path(name: str) -> Path:
    """The file or folder behind a baseline that is not on the hub."""
    if name in BUNDLED:
        return bundled("data", name)
    if name == "tekken":
        return _installed("mistral_common", "data", "tekken_240911.json")
    return _installed("llama_models", name, "tokenizer.model")


def _installed(package: str, *parts: str) -> Path:
    """A file of an installed package, found without importing it."""
    spec = importlib.util.find_spec(package)
    if spec and spec.origin and (path := Path(spec.origin).parent.joinpath(*parts)).exists():
        return path
    raise UnavailableError(
        f"The package {package.replace('_', '-')} is not installed. "
        "Install the extra 'baselines': pip install '.[baselines]'."
    )


def _meta_source(rank_file: bytes) -> Path | None:
    """The module of Meta's package that runs this rank file, if it equals one of theirs."""
    for name in ("llama4", "llama3"):
        with suppress(UnavailableError):
            if (path := baseline_path(name)).read_bytes() == rank_file:
                return path.with_name("tokenizer.py")
    return None


def known_pattern(rank_file: bytes) -> str | None:
    """The regex of a rank file that equals one of Meta's."""
    source = _meta_source(rank_file)
    for node in ast.walk(ast.parse(source.read_bytes())) if source else ():
        match node:
            case ast.Assign([ast.Name("pat_str" | "O200K_PATTERN")], ast.Constant(str(pattern))):
                return pattern
    return None


def known_control_tokens(rank_file: bytes) -> list[str]:
    """Those that come after the ranks of a file that equals one of Meta's."""
    if not (source := _meta_source(rank_file)):
        return []

    def listed() -> dict[str, bytes]:  # Meta's class takes a second to build
        module = importlib.import_module(f"llama_models.{source.parent.name}.tokenizer")
        tokens = module.Tokenizer(source.with_name("tokenizer.model")).special_tokens
        return {"json": to_json(list(tokens)).encode()}

    return list(json.loads(once(digest("control", source.read_bytes()), listed)["json"]))


def hub_file(repository: str, revision: str | None) -> tuple[Path, bool]:
    """A repository's model, with the files beside it; and whether it may have a `config.json`
    that could not be fetched. A cached copy needs no network."""
    from huggingface_hub import errors, try_to_load_from_cache

    cached, names = {}, (*MODEL_FILES, WORDPIECES)
    with suppress(errors.HFValidationError):
        cached = {n: try_to_load_from_cache(repository, n, revision=revision) for n in names}
    if None in cached.values():  # the hub may have a file that says more
        del cached[WORDPIECES]
    was_cached = next((Path(path) for path in cached.values() if isinstance(path, str)), None)
    fetched = (path for name in names if (path := _fetched(repository, name, revision)))
    if not (path := was_cached or next(fetched, None)):
        raise InputError(f"{repository} has none of {', '.join(names)} on the hub. {AS_PYTHON}")
    commit = path.parent.name

    def is_unasked(name: str) -> bool:
        return try_to_load_from_cache(repository, name, revision=commit) is None

    # The tokenizer's config is fetched last, so that it vouches for the others.
    wanted = [NETWORK] * is_unasked(NETWORK) + [MERGES, *CONFIGS[::-1]] * is_unasked(CONFIG)
    while wanted:
        try:
            _fetched(repository, wanted[0], commit if was_cached else revision)
        except InputError:
            if CONFIG in wanted:  # it would have no roles and no chat template
                raise
            break
        del wanted[0]
    return path, NETWORK in wanted


def _fetched(repository: str, name: str, revision: str | None) -> Path | None:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        # With no network, the download would retry for half a minute; this fails at once.
        with suppress(errors.RemoteEntryNotFoundError):  # the download remembers that
            get_hf_file_metadata(hf_hub_url(repository, name, revision=revision))
        bar: Any = notebook_bar()
        return Path(hf_hub_download(repository, name, revision=revision, tqdm_class=bar))
    except errors.GatedRepoError:
        raise InputError(
            f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, "
            "then sign in with `hf auth login`."
        ) from None
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no revision {revision!r}. Check it.") from None
    except errors.HFValidationError:
        raise InputError(f"The hub has no {repository}.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status == 404 and not isinstance(error, errors.RepositoryNotFoundError):
            return None  # a mirror need not say what is missing
        said = (
            f"The hub answered {status} for {repository} ({error.server_message or 'no reason'})."
        )
        if status in (401, 404):
            raise InputError(
                f"{said} Check the name. If it is private, sign in with `hf auth login`."
            ) from None
        fix = "Check your token's rights and any proxy." if status == 403 else "Try again later."
        raise UnavailableError(f"{said} {fix}") from None
    except Exception as error:  # the HTTP client's own errors come through, too
        raise UnavailableError(
            f"The hub cannot be reached for {repository} ({type(error).__name__}). "
            "Connect once, and it stays cached."
        ) from None
