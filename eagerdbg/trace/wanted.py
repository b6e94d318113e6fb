"""The words by which a user names one input of a pipeline."""

import os
import re
from dataclasses import dataclass

from eagerdbg.errors import UsageError

_FORMS = "a file's name or its end, FILE:N for a line (from 1) or a record (from 0), or row:N"


@dataclass(frozen=True)
class Wanted:
    #: None for a row.
    file: str | None
    #: Of the row, the line or the record, as the user counts.
    number: int | None

    @classmethod
    def parse(cls, what: object) -> "Wanted":
        text = os.fsdecode(what) if isinstance(what, str | bytes | os.PathLike) else ""
        numbered = re.fullmatch(r"(.+):([0-9]{1,18})", text, re.DOTALL)
        if not text.strip() or (text.startswith("row:") and not numbered):
            raise UsageError(f"{what!r} names no element; give {_FORMS}")
        if numbered is None:
            return cls(text, None)
        return cls(None if numbered[1] == "row" else numbered[1], int(numbered[2]))

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file or "row", self.number) if part is not None)
