"""Control tokens, their roles and the chat template, in the terms of `tokenizer_config.json`."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from mutant_nb.errors import InputError, check_name

#: The entries of a `tokenizer_config.json` that still hold when it is saved again.
Config = dict[str, Any]

#: Each role, with the names that get it where no role is given.
ROLES = {
    "bos": ("<|begin_of_text|>", "<s>", "<bos>", "<|bos|>", "[BOS]"),
    "eos": ("<|end_of_text|>", "<|endoftext|>", "</s>", "<eos>", "<|eos|>", "[EOS]"),
    "pad": ("<|pad|>", "<pad>", "[PAD]"),
    **dict.fromkeys(("unk", "sep", "cls", "mask"), ()),
}
#: The entry that says how many ids the model has, where that is more than its tokenizer has.
ROWS = "embedding_rows"
#: Its value if the model's `config.json` could not be fetched.
UNKNOWN_ROWS = "unknown"
_START, _END = "<|im_start|>", "<|im_end|>"
CHATML = (
    "{% for turn in messages %}"
    f"{{{{ '{_START}' + turn['role'] + '\\n' + turn['content'] + '{_END}\\n' }}}}"
    "{% endfor %}"
    f"{{% if add_generation_prompt %}}{{{{ '{_START}assistant\\n' }}}}{{% endif %}}"
)


def roles_in(config: Config) -> dict[str, str]:
    return {role: text for role in ROLES if isinstance(text := config.get(f"{role}_token"), str)}


def usual_roles(tokens: Iterable[str]) -> Config:
    return {f"{role}_token": t for t in tokens for role, usual in ROLES.items() if t in usual}


def implied_roles(tokens: Collection[str]) -> Config:
    """Older models leave their roles to their class in `transformers`, which has these."""
    names = {f"{r}_token": t for r in ROLES for t in (f"<{r}>", f"[{r.upper()}]") if t in tokens}
    if {"<s>", "</s>", "<mask>"} <= set(tokens):  # RoBERTa
        names |= {"cls_token": "<s>", "sep_token": "</s>"}
    if list(tokens) == ["<|endoftext|>"]:  # GPT-2
        names |= dict.fromkeys(("bos_token", "unk_token"), "<|endoftext|>")
    for pad in {"<|finetune_right_pad|>", "<|finetune_right_pad_id|>"}.intersection(tokens):
        names["pad_token"] = pad  # Llama 4, or Llama 3
    return usual_roles(tokens) | names


def listed(given: Any) -> list[str]:
    """The texts in the setting `special_tokens`, which is a list or a table of roles."""
    groups = given.values() if isinstance(given, Mapping) else [given]
    texts = [t for group in groups for t in (group if isinstance(group, list | tuple) else [group])]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(
            "special_tokens must be a list of strings, or roles as in {'eos': '</s>', 'other': "
            f"['<tool>']}}; got {given!r}."
        )
    return list(dict.fromkeys(texts))


def reserved_names(start: int, count: int) -> list[str]:
    return [f"<|reserved_{number}|>" for number in range(start, start + count)]


def planned(settings: Mapping[str, Any]) -> tuple[list[str], Config]:
    """The control tokens that a recipe's settings ask for, in order of id, and their config."""
    given, template = settings.get("special_tokens", ()), settings.get("chat_template")
    tokens = listed(given)
    config = usual_roles(tokens)
    if isinstance(given, Mapping):
        for role, text in given.items():
            check_name("role", role, [*ROLES, "other"])
            if role != "other" and not isinstance(text, str):
                raise InputError(f"The role {role} takes one token; got {text!r}.")
        config = {f"{role}_token": text for role, text in given.items() if role != "other"}
    if isinstance(template, str) and template.lower() == "chatml":
        tokens += [_START, _END]
        config = {"eos_token": _END} | config | {"chat_template": CHATML}
    elif template:
        config["chat_template"] = template
    tokens += reserved_names(0, settings.get("reserved", 0))
    return list(dict.fromkeys(tokens)), config


def renumbered(part: Any, moved: dict[Any, int]) -> Any:
    """A post-processor's settings, with the new id of each token that it puts in."""
    if isinstance(part, list):
        return [renumbered(item, moved) for item in part]
    if not isinstance(part, dict):
        return part
    ids = {"ids": [moved[index] for index in part["ids"]]} if "ids" in part else {}
    pairs = {key: [part[key][0], moved[part[key][1]]] for key in ("cls", "sep") if key in part}
    return {key: renumbered(value, moved) for key, value in part.items()} | ids | pairs


def check_template(template: str) -> None:
    import jinja2

    if "{{" not in template and "{%" not in template:
        check_name("chat_template, which is a name or Jinja text,", template.lower(), ["chatml"])
    # `generation` is a tag that transformers adds.
    plain = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", template)
    try:
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(plain)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(
            f"chat_template, line {error.lineno}: not valid Jinja ({error.message}) Fix it."
        ) from None
