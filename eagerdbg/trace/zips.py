"""Tells which two inputs of a zip are meant to stay in pairs."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Input:
    #: The stages that it starts from, each with its size if that is known.
    roots: Mapping[Hashable, int | None]
    has_endless_root: bool
    spec: object
    #: Whether its elements have several components.
    is_compound: bool


def may_be_a_pair(first: Input, second: Input) -> bool:
    """False for what cannot be features and their labels, such as two whole datasets that mixup combines."""
    if set(first.roots.values()) != set(second.roots.values()) or first.has_endless_root or second.has_endless_root:
        return False
    return first.spec != second.spec or not (first.roots == second.roots or first.is_compound)
