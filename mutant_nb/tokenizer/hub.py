"""A tokenizer's files from the model hub. A cached copy needs no network."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mutant_nb.errors import TokenizerError, UnavailableError
from mutant_nb.runtime.progress import notebook_bar
from mutant_nb.tokenizer.baselines import MODEL_FILES, WORDPIECES
from mutant_nb.tokenizer.formats.config import CONFIG, CONFIGS, NETWORK
from mutant_nb.tokenizer.formats.pair import MERGES


def hub_file(repository: str, revision: str | None) -> tuple[Path, bool]:
    """A repository's model, with the files beside it; and whether it may have a `config.json`
    that could not be fetched."""
    from huggingface_hub import errors, try_to_load_from_cache

    cached, names = {}, (*MODEL_FILES, WORDPIECES)
    with suppress(errors.HFValidationError):
        cached = {n: try_to_load_from_cache(repository, n, revision=revision) for n in names}
    if None in cached.values():  # the hub may have a file that says more
        del cached[WORDPIECES]
    was_cached = next((Path(path) for path in cached.values() if isinstance(path, str)), None)
    fetched = (path for name in names if (path := _fetched(repository, name, revision)))
    if not (path := was_cached or next(fetched, None)):
        raise TokenizerError(f"{repository} has none of {', '.join(names)} on the hub.")
    commit = path.parent.name

    def is_unasked(name: str) -> bool:
        return try_to_load_from_cache(repository, name, revision=commit) is None

    # The tokenizer's config is fetched last, so that it vouches for the others.
    wanted = [NETWORK] * is_unasked(NETWORK) + [MERGES, *CONFIGS[::-1]] * is_unasked(CONFIG)
    while wanted:
        try:
            _fetched(repository, wanted[0], commit if was_cached else revision)
        except TokenizerError:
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
        raise TokenizerError(
            f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, "
            "then sign in with `hf auth login`."
        ) from None
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        raise TokenizerError(f"{repository} has no revision {revision!r}. Check it.") from None
    except errors.HFValidationError:
        raise TokenizerError(f"The hub has no {repository}.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status == 404 and not isinstance(error, errors.RepositoryNotFoundError):
            return None  # a mirror need not say what is missing
        said = (
            f"The hub answered {status} for {repository} ({error.server_message or 'no reason'})."
        )
        if status in (401, 404):
            raise TokenizerError(
                f"{said} Check the name. If it is private, sign in with `hf auth login`."
            ) from None
        fix = "Check your token's rights and any proxy." if status == 403 else "Try again later."
        raise UnavailableError(f"{said} {fix}") from None
    except Exception as error:  # the HTTP client's own errors come through, too
        raise UnavailableError(
            f"The hub cannot be reached for {repository} ({type(error).__name__}). "
            "Connect once, and it stays cached."
        ) from None
