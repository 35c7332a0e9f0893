"""Rules of the source's layout that the import contracts cannot state."""

import ast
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


def test_a_kind_is_named_only_by_its_files_the_tables_and_the_profile():
    homes = (
        "rows/columns/inputs/",
        "rows/columns/heads/",
        "rows/columns/registry.py",
        "rows/models/network/encoders.py",
        "rows/models/network/heads.py",
    )
    # These are also plain words, such as a JSON type or the name of an array.
    kinds = {*INPUTS, *HEADS} - {"text", "number", "vector"}
    naming = {
        name
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in kinds
    }
    assert "rows/columns/registry.py" in naming
    assert not [name for name in naming if not name.startswith((*homes, "config/", "data/", "sklearn/"))]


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
