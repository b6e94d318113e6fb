"""Keeps the content of a file that the user names in step with its name."""

from pathlib import Path

from eagerdbg.errors import UsageError


def check_ending(path: Path, *endings: str) -> str:
    """Takes the endings of the formats that can be written, the usual one first. Gives the one that `path` asks for.

    A name without an ending, such as /dev/stdout, gets the usual format. One with another ending is refused.
    """
    ending = path.suffix.lower() or endings[0]
    if ending not in endings:
        raise UsageError(f"cannot write {path} as {ending}; end its name in {' or '.join(endings)}")
    return ending
