"""Takes saved records through a dataset of an edited script, with the saved variables and any repaired data."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from eagerdbg._tf.data import Variant
from eagerdbg._tf.ops import kernels, tensors
from eagerdbg.data_mode.compiled import edited, matching, present, saved, selection
from eagerdbg.data_mode.compiled.present import State
from eagerdbg.data_mode.pipeline import functions
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.stage import stage_of
from eagerdbg.trace import tags
from eagerdbg.training import variables


def is_gone(name: str) -> bool:
    """A file behind a URL counts as gone, so that no store is contacted."""
    return not os.path.exists(name.removeprefix("file://"))


class Passage:
    """The way of the saved records through one of the script's datasets. Each call goes on with the next draws."""

    def __init__(self, data: saved.Data, variant: Variant, outlines: Sequence[Element]) -> None:
        self._reading = saved.Reading(data)
        self._variant = variant
        self._outlines = outlines
        stamps = dict(map(tuple, data.get("stamps", ())))
        self._files = saved.record_files(data)
        unchanged = {file for file in self._files if is_gone(file) or saved.stamp(file) == stamps.get(file)}
        records = [record for outline in outlines for record in edited.records_in(outline)]
        self._rerun = edited.Rerun(self._read, records, unchanged)
        self._selection = data.get("selection")
        self._mended_files: set[str] = set()
        #: The variables that keep the script's value, as it starts them at another than the real run did.
        self.edited_variables: list[str] = []
        self._look_at_records()

    def _read(self, name: bytes) -> bytes:
        old = self._reading.files.get(name)
        file = os.fsdecode(name)
        if is_gone(file):
            return tf.io.read_file(name).numpy() if old is None else old
        new = Path(file.removeprefix("file://")).read_bytes()
        if old is not None and new != old:
            self._mended_files.add(file)
        return new

    def _look_at_records(self) -> None:
        """Whether a record has been repaired shows only beside the others, so this goes to each before any is used."""
        looking = edited.Rerun(self._read, self._rerun.records, self._rerun.unchanged_files)
        looking.found = self._rerun.found
        looking.only_looks = True
        edited.through(self._variant, self._outlines, looking)
        self._rerun.uses_repairs = present.are_repairs(list(looking.found.values()))

    def set_variables(self) -> None:
        """Give those of the script's functions their saved values. Variables of one name are paired in order."""
        waiting = collections.defaultdict(list)
        for variable in self._reading.variables():
            waiting[variable.name].append(variable)
        used = (function for stage in stage_of(self._variant).upstream() for function in stage.call.functions)
        captured = {id(given): given for function in used for given in function.captured_inputs}
        for handle in captured.values():
            is_variable = isinstance(handle, tensors.EagerTensor) and kernels.variable_dtype(handle) is not None
            if not is_variable or not waiting[name := variables.name_of(handle)]:
                continue
            old = waiting[name].pop(0)
            now = variables.read(handle)
            if now is None or (now.dtype, now.shape) != (old.value.dtype, old.value.shape):
                continue
            first = functions.first_value(handle)
            is_known = first is not None and old.first is not None and now.dtype.is_floating
            if is_known and not matching.same(*map(matching.array_of, (first, old.first))):
                self.edited_variables.append(name)
            else:
                kernels.assign(handle, old.value)

    def __call__(self) -> list[Element]:
        return edited.through(self._variant, self._outlines, self._rerun)

    def take_any_data(self) -> bool:
        """From here on, what is now in a record's place stands for it. False if that changes nothing."""
        if self._rerun.uses_repairs or not self._in_state(State.REPLACED):
            return False
        self._rerun.uses_repairs = True
        return True

    @property
    def seeded(self) -> collections.Counter[str]:
        return self._rerun.seeded

    def _in_state(self, *states: State) -> list[Element]:
        return [record for record, now in self._rerun.found.items() if now.state in states]

    @property
    def repaired(self) -> list[str]:
        """The inputs for which the script's present data have been used."""
        records = self._in_state(State.REPLACED) if self._rerun.uses_repairs else []
        found = [source for record in records for source in tags.sources(record.tag)]
        return [*([tags.describe(found, 3)] if found else []), *sorted(self._mended_files)[:3]]

    @property
    def may_be_chance(self) -> bool:
        return self._rerun.uses_repairs and present.may_be_chance(list(self._rerun.found.values()))

    @property
    def has_stale_records(self) -> bool:
        """Whether saved records have been used although the script may no longer give them."""
        return not self._rerun.uses_repairs and bool(self._in_state(State.REPLACED, State.UNKNOWN))

    def untried(self, whole: Variant) -> str | None:
        """What the script has changed about its whole pipeline that the saved records cannot show."""
        if self._selection is None:
            return None
        left_out = self._in_state(State.REPLACED) if self._rerun.uses_repairs else []
        names = {source.file for record in left_out for source in tags.sources(record.tag) if source.file}
        now = selection.describe(whole, self._files)
        return selection.untried(selection.without(self._selection, names), selection.without(now, names))
