"""Keeps on an exception the stages in which an element raised it, for the trace of a run that it ends."""

_KEY = "_eagerdbg_failed_stages"


def add(error: BaseException, stage: str) -> None:
    # A frozen dataclass refuses a new attribute.
    vars(error).setdefault(_KEY, []).append(stage)


def of(error: BaseException) -> list[str]:
    return list(vars(error).get(_KEY, ()))
