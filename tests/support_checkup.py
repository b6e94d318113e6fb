"""Runs a function as `eagerdbg check` runs a script."""

import warnings

import keras

from eagerdbg._python.patches import Patches
from eagerdbg.checkup.script import Checkup
from eagerdbg.checkup.short_run import Enough


def checked(program, folder, steps=None, seconds=60):
    """Gives the diagnosis and the notes."""
    keras.utils.set_random_seed(0)
    with Patches() as patches, warnings.catch_warnings(action="ignore"):
        checkup = Checkup(folder, steps, lambda: None, patches)
        try:
            program()
        except (Exception, Enough, KeyboardInterrupt) as error:
            return checkup.finish(error, seconds)
        return checkup.finish(None, seconds)
