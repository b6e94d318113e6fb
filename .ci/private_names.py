"""Refuses the use of a name with a leading underscore outside the package that defines it."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "eagerdbg"
#: Documented in spite of their underscore.
STANDARD = {"_asdict", "_exit", "_fields", "_getframe", "_make", "_replace"}
#: Their job is to use the private parts of other projects.
SEAMS = {"_tf", "_python"}


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__") and name not in STANDARD


def package_of(parts: tuple[str, ...]) -> str:
    return parts[0] if parts and (SOURCE / parts[0]).is_dir() else ""


def definitions(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def trespasses(tree: ast.AST, package: str, own: set[str]) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) if is_private(name) and name not in own and package not in SEAMS:
                yield node.lineno, name
            case ast.ImportFrom(module=str(module)) if module.startswith("eagerdbg."):
                if package_of(tuple(module.split(".")[1:])) != package:
                    yield from ((node.lineno, alias.name) for alias in node.names if is_private(alias.name))


def main() -> int:
    trees = {path.relative_to(SOURCE): ast.parse(path.read_text()) for path in sorted(SOURCE.rglob("*.py"))}
    defined = defaultdict(set)
    for path, tree in trees.items():
        defined[package_of(path.parts)].update(definitions(tree))
    status = 0
    for path, tree in trees.items():
        package = package_of(path.parts)
        for line, name in trespasses(tree, package, defined[package]):
            print(f"eagerdbg/{path}:{line}: {name} is private to another package")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
