"""Warns of pipelines, or parts of them, that were built before debug mode was switched on."""

from collections.abc import Iterator
from typing import Any

from eagerdbg._python import notices
from eagerdbg._tf.data import construction, datasets
from eagerdbg.errors import NotDebuggedWarning

_FIX = "Call eagerdbg.enable_debug_mode() before building it."


def _built_earlier(dataset: Any) -> Iterator[Any]:
    pending, seen = [dataset], {id(dataset)}
    for each in pending:
        if not construction.built_while_debugging(each):
            yield each
        new = [source for source in datasets.inputs_of(each) if id(source) not in seen]
        seen.update(map(id, new))
        pending += new


def _warn_once(dataset: Any, message: str) -> None:
    if not vars(dataset).get("_eagerdbg_warned"):
        dataset._eagerdbg_warned = True
        notices.warn(f"{message} {_FIX}", NotDebuggedWarning)


def warn_if_built_earlier(dataset: Any) -> None:
    if (earlier := next(_built_earlier(dataset), None)) is not None:
        _warn_once(earlier, "This dataset was built before debug mode was on, so it is not being debugged.")


def warn_of_earlier_functions(dataset: Any) -> None:
    if (earlier := next(filter(datasets.has_functions, _built_earlier(dataset)), None)) is not None:
        _warn_once(earlier, "Part of this dataset was built before debug mode was on, and is not being debugged.")
