from hypothesis import given
from hypothesis import strategies as st

from eagerdbg.trace.walk import chain, walk

DIAMOND = {"a": "bc", "b": "d", "c": "d", "d": "a"}


def test_each_node_comes_once_nearest_first_or_depth_first():
    assert "".join(walk("a", DIAMOND.get)) == "abcd"
    assert "".join(walk("a", DIAMOND.get, depth_first=True)) == "abdc"
    assert "".join(walk("a", DIAMOND.get, limit=2)) == "ab"


def test_nothing_is_read_beyond_the_node_at_which_the_caller_stops():
    asked = []

    def onward(node):
        asked.append(node)
        return DIAMOND[node]

    assert "b" in walk("a", onward)
    assert asked == ["a"]


def test_a_chain_ends_at_none_at_its_limit_or_where_it_comes_round():
    assert chain(2, {2: 1, 1: 0}.get) == [2, 1, 0]
    assert chain(0, lambda number: number + 1, limit=3) == [0, 1, 2]
    assert chain(0, lambda number: (number + 1) % 2) == [0, 1]


@given(st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6))), st.booleans())
def test_a_walk_gives_all_that_can_be_reached(edges, depth_first):
    reached = {0}
    for _ in range(7):
        reached |= {end for start, end in edges if start in reached}
    found = walk([0], lambda node: [end for start, end in edges if start == node], depth_first=depth_first)
    assert sorted(found) == sorted(reached)
