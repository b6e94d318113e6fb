"""Keras callbacks."""

from eagerdbg.live.keras_recorder import Recorder

__all__ = ["Recorder"]
