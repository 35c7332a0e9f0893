"""Rules of the source's layout that the import contracts cannot state."""

import ast
import collections
import graphlib
from pathlib import Path

import grimp

import paceline
from paceline.rows.columns.registry import HEADS, INPUTS

SOURCE = Path(paceline.__file__).parent
TREES = {str(path.relative_to(SOURCE)): ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}


def test_no_import_goes_in_a_circle():
    """Imports inside functions count too."""
    graph = grimp.build_graph("paceline", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(TREES)


KIND_HOMES = (
    *("config/", "data/", "forecast/", "sklearn/", "rows/columns/inputs/", "rows/columns/heads/"),
    *("rows/columns/registry.py", "rows/models/network/encoders.py", "rows/models/network/heads.py"),
)
# Outside their homes, only these files branch on a kind. Prefer a property of the kind to a new entry.
BRANCHING_ON_KINDS = {
    "report/advice.py": {"number", "text", "spans"},
    "report/figures.py": {"number"},
    "report/page.py": {"number", "category", "date"},
    "rows/analysis/baselines.py": {"number"},
    "rows/columns/imputation.py": {"vector"},
    "rows/columns/roles.py": {"number"},
    "rows/columns/summary.py": {"number", "text"},
    "rows/data/seen_rows.py": {"number"},
    "rows/data/span_sources.py": {"spans", "text", "document", "category", "multilabel"},
    "rows/defaults/": {"number", "text", "vector"},
    "rows/models/network/pretrained.py": {"text"},
    "rows/models/trees.py": {"text", "vector"},
}


def kinds_named(tree):
    """Return the kinds that a module names.

    Three are also plain words, such as a JSON type or the name of an array. They count where they are
    compared, matched, or given to a function that selects columns by type.
    """
    kinds, plain = {*INPUTS, *HEADS}, {"text", "number", "vector"}

    def constants(nodes):
        return {node.value for node in nodes if isinstance(node, ast.Constant)} & kinds

    named = constants(ast.walk(tree)) - plain
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=left, comparators=others):
                for side in (left, *others):
                    named |= constants(getattr(side, "elts", [side]))
            case ast.MatchValue(value=value):
                named |= constants([value])
            case ast.Call(func=ast.Attribute(attr=method), args=arguments) if method.endswith("of_type"):
                named |= constants(arguments)
    return named


def test_a_kind_is_named_only_in_its_homes_and_the_listed_files():
    assert kinds_named(ast.parse("kind in ('text', 'x'), data.of_type('number'), row['vector'], 'date'")) == {
        "text",
        "number",
        "date",
    }
    unlisted = {
        (name, kind)
        for name, tree in TREES.items()
        if not name.startswith(KIND_HOMES)
        for kind in kinds_named(tree)
        if not any(name.startswith(place) and kind in kinds for place, kinds in BRANCHING_ON_KINDS.items())
    }
    assert not unlisted


def test_no_variable_is_called_own():
    """The word says nothing about the value."""
    found = {
        (name, node.lineno)
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if "own" in (getattr(node, field, None) for field in ("id", "arg", "attr", "name", "asname"))
    }
    assert not found


def test_no_class_name_is_defined_twice():
    homes = collections.defaultdict(list)
    for name, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(name)
    assert not {name: files for name, files in homes.items() if len(files) > 1}


def test_rows_has_at_most_six_modules_outside_its_folders():
    assert 0 < len(list(SOURCE.glob("rows/[!_]*.py"))) <= 6


def test_no_module_reaches_into_the_underscored_members_of_another():
    def defined(tree):
        nodes = list(ast.walk(tree))
        stored = {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)}
        return stored | {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}

    ours = {name for tree in TREES.values() for name in defined(tree) if name[0] == "_" and name[-1] != "_"}
    reaching = [
        (name, node.attr)
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in ours and getattr(node.value, "id", "") != "self"
        if node.attr not in defined(tree)
    ]
    assert ours and not reaching
