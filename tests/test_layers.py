"""The package's shape: layers, no ring of imports, and one page that finds every file."""

import ast
import re
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import mutant_nb

ROOT = Path(mutant_nb.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
LAYERS = """errors runtime results corpus tokenizer metrics training lm charts widgets reports
notebook __init__ cli __main__""".split()


@cache
def nodes(module):
    return list(ast.walk(ast.parse(FILES[module].read_bytes())))


def imported(module):
    """The package's modules that it imports anywhere, also within a function."""
    names = []
    for node in nodes(module):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    ours = [name.partition(".")[2] for name in names if name.split(".")[0] == "mutant_nb"]
    return {name if name in FILES else name.rpartition(".")[0] or "__init__" for name in ours}


def test_a_part_imports_only_from_those_above_it():
    def layer(module):
        return LAYERS.index(module.partition(".")[0])

    assert not [(a, b) for a in FILES for b in imported(a) if layer(b) > layer(a)]


def test_no_imports_form_a_ring():
    order = TopologicalSorter({module: imported(module) - {module} for module in FILES})
    assert set(order.static_order()) == set(FILES)


def test_no_file_reads_a_private_field_of_a_corpus_a_gold_list_or_a_tokenizer():
    owners = {"_chunks": "corpus.corpus", "_entries": "corpus.gold", "_read": "corpus.gold"}
    owners |= dict.fromkeys(["_backend", "_model"], "tokenizer.tokenizer")
    for module in FILES:
        used = {node.arg for node in nodes(module) if isinstance(node, ast.keyword)}
        used |= {
            node.attr
            for node in nodes(module)
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
        }
        assert {owners[name] for name in used & owners.keys()} <= {module}


def test_each_file_has_its_own_name_and_a_line_on_the_architecture_page():
    names = Counter(path.stem for path in FILES.values() if not path.stem.startswith("_"))
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
    listed = " ".join(re.findall(r"^\|[^|]*\|([^|]*)\|", page, re.M))
    assert set(names.values()) == {1}
    assert names.keys() <= set(re.findall(r"`(?:formats/)?(\w+)`", listed))
