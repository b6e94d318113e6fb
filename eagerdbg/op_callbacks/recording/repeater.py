"""Hands a recorder's ops to its core, which may record one by the plan of its site."""

import functools

import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._tf.ops import c_api, op_hook, tensors
from eagerdbg.op_callbacks import cores
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.tracker import TrackedOp

_MAX_DIGESTS = 10_000
_MAX_VARIANTS = 64


@functools.cache
def _bind(core: cores.Core) -> None:
    if not core.bind_tensorflow(tensors.EagerTensor, c_api.addresses):
        notices.notice("recording is slower than it could be, as this build of TensorFlow hides its C API")


class Repeater:
    """The native core reads its attributes by name. They lead it to all that it needs of the recorder."""

    tracked_type = TrackedOp
    tensor_type = tf.Tensor
    variable_type = tensors.PlainVariable
    requested_device = staticmethod(op_hook.requested_device)

    def __init__(self, recorder: object) -> None:
        self.recorder = recorder
        #: By digest, the plans of the sites that differ only in their attrs.
        self.plans: dict[int, tuple[object, ...]] = {}
        self._core = cores.current()
        _bind(self._core)
        self.repeat = functools.partial(self._core.repeat, self)

    def digest(self, op: ExecutedOp) -> int | None:
        """To be taken before the op is recorded, which changes the notes on its inputs."""
        return self._core.site_digest(self, op)

    def learn(self, digest: int, plan: object) -> None:
        if len(self.plans) > _MAX_DIGESTS:
            self.plans.clear()
        known = self.plans.get(digest, ())
        if not any(each is plan for each in known):
            self.plans[digest] = plan, *known[:_MAX_VARIANTS]
