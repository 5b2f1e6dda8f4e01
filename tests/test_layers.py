import ast
from pathlib import Path

import mutant_nb

LAYERS = """errors runtime results corpus tokenizer metrics training lm charts widgets reports
notebook __init__ cli __main__""".split()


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


def test_only_the_tokenizer_reads_its_own_private_parts():
    root = Path(mutant_nb.__file__).parent
    reaching = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute)
        and node.attr in ("_backend", "_model")
        and ast.unparse(node.value) != "self"
    ]
    assert not reaching
