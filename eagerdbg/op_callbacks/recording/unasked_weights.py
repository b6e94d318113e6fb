"""Notes the trainable variables that a tape has watched, and whose gradients were not asked for."""

from collections.abc import Callable, Sequence

from eagerdbg._python.patches import Patches
from eagerdbg._tf.keras import models
from eagerdbg._tf.ops import gradients, pause, tensors
from eagerdbg._tf.types import TfTensor, Variable
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording import layer_lines
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import events

_LISTS_NOTED = 32


def _frozen() -> set[int]:
    """Freezing a layer leaves TensorFlow's variables trainable."""
    weights = [weight for layer in layer_lines.living() if layer.built for weight in layer.non_trainable_weights]
    return set(map(tensors.id_of, models.handles_of(weights)))


def install(recorder: Recorder, patches: Patches) -> None:
    seen: set[frozenset[int]] = set()

    @stream.shielded
    def note(watched: Callable[[], Sequence[Variable]], sources: Sequence[TfTensor]) -> None:
        if len(seen) == _LISTS_NOTED or pause.state.paused:
            return
        asked = frozenset(tensors.id_of(source) for source in sources if tensors.variable_name(source))
        if not asked or asked in seen:
            return
        seen.add(asked)
        handles = [tensors.first_handle(variable) for variable in watched()]
        if others := [handle for handle in handles if tensors.id_of(handle) not in asked]:
            frozen = _frozen()
            names = {tensors.variable_name(handle) for handle in others if tensors.id_of(handle) not in frozen}
            names -= {tensors.variable_name(handle) for handle in others if tensors.id_of(handle) in frozen}
            if names:
                recorder.on_event(events.UnaskedWeights(sorted(filter(None, names))))

    gradients.before_backward_passes(patches, note)
