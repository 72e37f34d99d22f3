"""Imports run one way, in the order that docs/contributing/architecture.md gives."""

import ast
import graphlib
import importlib.util

from surface import SOURCES

# Each part of the package imports only from those before it.
ORDER = """
    _core _support
    _tensor storage return_types linalg fft signal special overrides testing autograd amp gpu profiler
    distributed nn optim distributions
    _serialization serialization checkpoint hub utils
    _torch _language models
    _selftest _standin _run train __main__ __init__
"""


def imports_in(node):
    """Those in functions too, but not those that only a type checker reads."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from imports_in(child)


def name_of(path):
    return ".".join(path.relative_to(SOURCES.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {name_of(path): path for path in SOURCES.rglob("*.py")}


def imported_by(path):
    package = ".".join(path.relative_to(SOURCES.parent).parent.parts)
    for node in imports_in(ast.parse(path.read_text(encoding="utf-8"))):
        prefix = ""
        if isinstance(node, ast.ImportFrom):
            prefix = importlib.util.resolve_name("." * node.level + (node.module or ""), package) + "."
        for name in (prefix + alias.name for alias in node.names):
            if name.startswith("tapegrad"):
                yield name if name in FILES or name == "tapegrad._core" else name.rpartition(".")[0]


def part_of(module):
    return f"{module}.__init__".split(".")[1]


def test_no_import_runs_backwards():
    rank = {part: place for place, part in enumerate(ORDER.split())}
    assert {*map(part_of, FILES), "_core"} == set(rank), "give each part of the package its place in ORDER"
    backwards = [
        f"{module} imports {other}"
        for module, path in FILES.items()
        for other in imported_by(path)
        if rank[part_of(other)] > rank[part_of(module)]
    ]
    assert backwards == []


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imported_by(path)) for module, path in FILES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(FILES)
