"""What the import contracts in pyproject.toml cannot say."""

from collections import Counter
from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("libsigio", "sigmelt", cache_dir=None)


def test_no_module_imports_itself_through_others(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def test_a_folder_can_be_taken_in_at_a_glance(graph):
    sizes = Counter(module.rpartition(".")[0] for module in graph.modules if not graph.find_children(module))
    assert [folder for folder, size in sizes.items() if size > 15] == ["sigmelt.commands"]
