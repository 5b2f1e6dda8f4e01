import ast
from pathlib import Path

import mutant_nb

LAYERS = [
    *("errors", "progress", "jit", "storage", "parallel", "limits", "spreadsheet", "results"),
    *("corpus", "tokenizer", "metrics", "training", "lm", "charts", "widgets", "reports"),
    *("lab", "commands", "__init__", "cli", "__main__", "contenders"),
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_part_imports_only_from_those_above_it():
    root, upward = Path(mutant_nb.__file__).parent, []
    for path in root.rglob("*.py"):
        own = LAYERS.index(Path(path.relative_to(root).parts[0]).stem)
        for name in imported(path):
            package, part, *_ = [*name.split("."), "__init__"]
            if package == "mutant_nb" and LAYERS.index(part.replace("version", "init")) > own:
                upward.append(f"{path.relative_to(root)} imports {name}")
    assert not upward
