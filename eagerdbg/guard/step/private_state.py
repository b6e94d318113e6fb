"""Variables of the guard's own, on which steps run again without the program seeing it."""

from eagerdbg._tf.ops import kernels, tensors
from eagerdbg.op_callbacks.functions.rehearsal import CopiedVariables, Variables
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot


class PrivateState(CopiedVariables):
    """Each variable is known by the handle of the program's variable that it stands for."""

    def __init__(self, start: Snapshot) -> None:
        super().__init__(Variables())
        self._start = start
        self.load(start)

    def load(self, snapshot: Snapshot) -> None:
        for handle, value in snapshot.values.values():
            self.assign(handle, value, value)

    def snapshot(self) -> Snapshot:
        """The variables that it started with, as they are now."""
        values = {}
        for key, (handle, first) in self._start.values.items():
            copy = self.copies[key]
            if copy.handle is not None and variables.is_large(first):
                kernels.share_on_read(copy.handle)
            value = self.read(handle, tensors.dtype_number(first))
            if value is not None:
                values[key] = handle, value
        return Snapshot(values)


class ProgramsState(Variables):
    """Takes the place of a `PrivateState` where there is no memory for one."""

    def __init__(self, start: Snapshot) -> None:
        self._start = start

    def load(self, snapshot: Snapshot) -> None:
        snapshot.restore()

    def snapshot(self) -> Snapshot:
        return self._start.again()
