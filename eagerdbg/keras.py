"""Keras callbacks."""

from eagerdbg.live.keras_guard import Guard
from eagerdbg.live.keras_prompt import Prompt
from eagerdbg.live.keras_recorder import Recorder

__all__ = ["Guard", "Prompt", "Recorder"]
