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
#: The entry that lists the tokens, besides `eos`, at which the model stops.
STOPS = "stop_tokens"
_START, _END = "<|im_start|>", "<|im_end|>"
#: `generation` marks what a model is trained to write. Calls are in the form that engines know as
#: Hermes. Every tag trims its whitespace, so engines that lay out Jinja differently still agree.
CHATML = r"""
{%- macro text_of(content) -%}
    {%- if content is string -%}
        {{- content -}}
    {%- elif content is mapping or content is number -%}
        {{- content | tojson -}}
    {%- elif content -%}
        {%- for part in content -%}
            {{- '' if loop.first else '\n' -}}
            {%- if part is string -%}
                {{- part -}}
            {%- elif part.text is string -%}
                {{- part.text -}}
            {%- else -%}
                {{- raise_exception('This template takes only text. Give each part a text.') -}}
            {%- endif -%}
        {%- endfor -%}
    {%- endif -%}
{%- endmacro -%}
{%- set has_system = messages and messages[0].role in ['system', 'developer'] -%}
{%- if tools -%}
    {{- '<|im_start|>system\n' -}}
    {%- if has_system -%}
        {{- text_of(messages[0].content) + '\n\n' -}}
    {%- endif -%}
    {{- 'You can call these tools:\n<tools>\n' -}}
    {%- for tool in tools -%}
        {{- (tool | tojson) + '\n' -}}
    {%- endfor -%}
    {{- '</tools>\nWrite each call like this:\n<tool_call>\n' -}}
    {{- '{"name": NAME, "arguments": OBJECT}\n</tool_call><|im_end|>\n' -}}
{%- endif -%}
{%- for turn in messages -%}
    {%- if (turn.content is not defined or turn.content is none) and not turn.tool_calls -%}
        {{- raise_exception('A turn has neither content nor tool_calls. Give it one of them.') -}}
    {%- endif -%}
    {%- set text = text_of(turn.content) -%}
    {%- set role = 'system' if turn.role == 'developer' else turn.role -%}
    {%- if turn.role == 'assistant' -%}
        {{- '<|im_start|>assistant\n' -}}
        {%- generation -%}
            {{- text -}}
            {%- for entry in turn.tool_calls or [] -%}
                {%- set called = entry.function or entry -%}
                {%- set given = called.arguments or called.parameters or {} -%}
                {{- '\n' if text or not loop.first else '' -}}
                {{- '<tool_call>\n{"name": ' + (called.name | tojson) + ', "arguments": ' -}}
                {{- (given if given is string else given | tojson) + '}\n</tool_call>' -}}
            {%- endfor -%}
            {{- '<|im_end|>' -}}
        {%- endgeneration -%}
        {{- '\n' -}}
    {%- elif not (tools and has_system and loop.first) -%}
        {{- '<|im_start|>' + role + '\n' + text + '<|im_end|>\n' -}}
    {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{- '<|im_start|>assistant\n' -}}
{%- endif -%}
""".strip()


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


def is_chatml(template: object) -> bool:
    return isinstance(template, str) and template.lower() == "chatml"


def named_templates(template: Any) -> Any:
    """As a config stores it: the only one as its text, and several as a list."""
    if not isinstance(template, Mapping):
        return template
    several = [{"name": name, "template": text} for name, text in template.items()]
    return template["default"] if list(template) == ["default"] else several


def with_padding(given: Any) -> Any:
    """The setting `special_tokens`, with a token to pad with if it has none.

    No other can stand in: trainers leave the pad token out of the loss, and freeze its row.
    """
    if "pad" in roles_in(planned({"special_tokens": given})[1]):
        return given
    pad = ROLES["pad"][0]
    return {**given, "pad": pad} if isinstance(given, Mapping) else (*given, pad)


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
    if is_chatml(template):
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
