"""Makes names from a trace safe as relative paths."""

import hashlib
import re

_MAX_PART = 120
_MAX_DEPTH = 16


def _part(text: str) -> str:
    # A leading underscore would pass for one of tfdbg's own files or nodes.
    part = re.sub(r"^(?=[._]|$)", "x", re.sub(r"[^A-Za-z0-9_.\-]", "_", text))
    return part if len(part) <= _MAX_PART else part[:100] + hashlib.sha256(part.encode()).hexdigest()[:16]


class UniqueNames:
    """Gives out safe paths, each once, even on a file system that ignores case."""

    def __init__(self) -> None:
        self._next: dict[str, int] = {}

    def __call__(self, name: str) -> str:
        parts = name.split("/")
        base = candidate = "/".join(map(_part, parts if len(parts) <= _MAX_DEPTH else ["_".join(parts)]))
        while candidate.lower() in self._next:
            self._next[base.lower()] += 1
            candidate = f"{base}.{self._next[base.lower()]}"
        self._next[candidate.lower()] = 0
        return candidate
