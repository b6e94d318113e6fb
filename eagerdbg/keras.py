"""Keras callbacks."""

from eagerdbg._keras_recorder import Recorder
from eagerdbg.debugger.keras_prompt import Prompt
from eagerdbg.guard.keras_guard import Guard

__all__ = ["Guard", "Prompt", "Recorder"]
