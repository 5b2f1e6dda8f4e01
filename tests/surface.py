"""The public surface as plain data: signatures, flags and notebook parameters.

`python tests/surface.py` prints it, which is how a release is frozen under `fixtures/`.
"""

import argparse
import ast
import dataclasses
import importlib
import inspect
import json
import typing

from mutant_nb import cli
from mutant_nb.runtime.files import bundled

WHOLE = ["", ".charts", ".lm", ".widgets", ".reports"]
DEEP = {
    ".reports.models": "Setup set_up run_proxy run_swap run_replacement run_inference",
    ".reports.lesson": "open_lesson",
    ".corpus.datasets": "hold_out",
    ".corpus.overlap": "unseen",
    ".corpus.fetch": "fetch",
    ".corpus.languages": "scheduled_and_english",
    ".tokenizer.patterns": "PRETOKENIZERS",
    ".metrics.formulas": "Metric",
    ".charts.style": "COLOURS LEGEND ROW SHAPES WIDTH axis_title inline marks shared_slots slots "
    "using_slots with_labels",
}
# Users get these from functions, and never call them.
NOT_CALLED = {"Corpus", "Gold", "Tokenizer", "LanguageModel", "Setup"}


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def describe(path, thing, found, seen=()):
    """Add `thing`, its members and what it returns. `f().x` is a member of what `f` returns."""
    found[path] = None
    if inspect.isclass(thing):
        called = not path.endswith("()") and thing.__name__ not in NOT_CALLED
        if called and not issubclass(thing, BaseException):
            found[path] = parameters(thing)
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        members = {field.name: None for field in fields}
        for owner in reversed(thing.__mro__):
            members |= vars(owner) if owner.__module__.startswith("mutant_nb") else {}
        for name, member in members.items():
            if not name.startswith("_"):
                describe(f"{path}.{name}", member, found, (*seen, thing))
    elif inspect.isfunction(thing):
        found[path] = parameters(thing)
        result = typing.get_type_hints(thing).get("return")
        ours = inspect.isclass(result) and result.__module__.startswith("mutant_nb")
        if ours and result not in seen and result.__name__ not in NOT_CALLED:
            describe(f"{path}()", result, found, seen)


def names():
    found = {}
    for part in [*WHOLE, *DEEP]:
        module = importlib.import_module(f"mutant_nb{part}")
        for name in DEEP[part].split() if part in DEEP else module.__all__:
            describe(f"mutant_nb{part}:{name}", getattr(module, name), found)
    return found


def flags():
    [commands] = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {flag}": [type(action).__name__, action.nargs, str(action.default)]
        + ["required"] * action.required
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def notebook_parameters():
    found = {}
    for path in sorted(bundled("notebooks").glob("*.ipynb")):
        for cell in json.loads(path.read_bytes())["cells"]:
            if "parameters" in cell["metadata"].get("tags", ()):
                for line in ast.parse("".join(cell["source"])).body:
                    found[f"{path.name} {line.targets[0].id}"] = ast.literal_eval(line.value)
    return found


def surface():
    return {"names": names(), "flags": flags(), "notebooks": notebook_parameters()}


if __name__ == "__main__":
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for part, entries in surface().items()
    )
    print("{" + ",\n".join(parts) + "}")
