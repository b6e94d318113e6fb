"""Times rivals in turns, so that a busy machine slows them all alike."""

import statistics
import time


def in_turns(contenders, rounds):
    """The median of what each function returns, over rounds in which each is called once."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return {name: statistics.median(values) for name, values in results.items()}


def seconds(action, repeats=1):
    started = time.perf_counter()
    for _ in range(repeats):
        action()
    return (time.perf_counter() - started) / repeats
