"""The size of the history of ten million steps, and whether its spikes and changes stay. It trains nothing."""

import tempfile
import time

import numpy as np

from eagerdbg.analysis import trends
from eagerdbg.guard.history.run_record import RunRecord
from eagerdbg.trace import history
from eagerdbg.trace.dump_dirs import DumpDir

STEPS, ROWS_IN_A_BLOCK = 10_000_000, 1000
SPIKE_EVERY, CHANGE_EVERY = 99_991, 1_000_003


def block(start, rng):
    steps = np.arange(start, start + ROWS_IN_A_BLOCK, dtype=float)
    noise = rng.random((3, len(steps)))
    columns = {
        history.STEP: steps,
        history.TIME: steps / 100,
        history.SECONDS: 0.01 + noise[0] / 1000,
        history.LOSS: np.where(steps % SPIKE_EVERY, 1 + noise[1], 50),
        history.METRIC + "accuracy": noise[2],
        history.SETTING + "learning_rate": 0.5 ** (steps // CHANGE_EVERY),
    }
    return history.Block(0, columns)


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        record = RunRecord(DumpDir.of(folder))
        record.open()
        largest = 0
        started = time.process_time()
        for start in range(0, STEPS, ROWS_IN_A_BLOCK):
            record.append([block(start, rng)])
            largest = max(largest, (record.folder / history.FILE).stat().st_size)
        each = (time.process_time() - started) / STEPS
        curves = {curve.label: curve for curve in record.history().curves()}
    spikes = f"{np.sum(curves['loss'].values == 50)} of {-(-STEPS // SPIKE_EVERY)} spikes"
    changes = f"{len(trends.jumps(curves['learning_rate']))} of {STEPS // CHANGE_EVERY} changes"
    print(f"at most {largest / 1e6:.0f} MB, with {spikes} and {changes}; {1e6 * each:.1f} µs of CPU per step")


if __name__ == "__main__":
    main()
