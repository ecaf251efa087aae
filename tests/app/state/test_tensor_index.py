from hypothesis import given
from hypothesis import strategies as st

from weighbridge.app.state.tensor_index import MAX_CHILDREN, TensorTable, TensorTree
from weighbridge.engine.api.results.checkpoints import TensorInfo
from weighbridge.engine.checkpoints.names import natural_key


def tree_of(names, query=""):
    table = TensorTable()
    table.extend(TensorInfo(name, (3,), "float16", "f", 3, 6) for name in sorted(names, key=natural_key))
    return TensorTree(table, table.search(query))


def leaves(tree, node):
    """Return the names under a node, checking each group's subtotals against its leaves."""
    children = tree.children(node)
    assert len(children) <= MAX_CHILDREN
    found = [name for child in children for name in ([child.prefix] if child.count == 1 else leaves(tree, child))]
    assert tree.subtotals(node) == (3 * len(found), 6 * len(found))
    return found


@given(st.lists(st.text("ab01.-", max_size=6), max_size=30))
def test_every_tensor_is_a_leaf_exactly_once(names):
    tree = tree_of(names)
    assert sorted(leaves(tree, tree.root)) == sorted(names)


def test_layers_sort_as_numbers_and_chains_of_single_children_are_one_row():
    tree = tree_of([f"base.model.layers.{n}.{end}" for n in (10, 2) for end in ("a.weight", "b.weight")])
    (top,) = tree.children(tree.root)
    assert (top.label, [child.label for child in tree.children(top)]) == ("base.model.layers", ["2", "10"])


def test_a_level_with_thousands_of_children_is_put_into_buckets():
    names = [f"t{n}" for n in range(5000)] + [f"u.{n}.w" for n in range(200_000)]
    tree = tree_of(names)
    assert [child.label for child in tree.children(tree.root)] == ["t0 … t4999", "u"]
    assert leaves(tree, tree.children(tree.root)[0]) == names[:5000]


def test_a_search_matches_every_word_in_any_case_and_subtotals_follow_it():
    tree = tree_of(["l.0.MLP.up", "l.0.mlp.down", "l.1.mlp.up", "l.1.attn.up"], "UP mlp")
    assert leaves(tree, tree.root) == ["l.0.MLP.up", "l.1.mlp.up"]
