"""Times rivals in turns, so that a busy machine slows them all alike."""

import math
import multiprocessing
import statistics
import time

TURN_SECONDS = 0.1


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


def _serve(program, pipe):
    with program() as step:
        # A function is traced in the first step, and a recorder meets the last of its ops in the second.
        pipe.send(min(seconds(step) for _ in range(3)))
        while repeats := pipe.recv():
            pipe.send(seconds(step, repeats))


def side_by_side(programs, rounds):
    """The mean time of each program's step. A program is a context manager that gives the step.

    Each runs unbroken in a process of its own, and they take short turns, as this machine's speed may change by the
    second. TensorFlow can be forked until it has run an op, so the caller must not have run one.
    """
    forking, pipes, workers, repeats = multiprocessing.get_context("fork"), {}, [], {}
    for name, program in programs.items():
        pipes[name], other_end = forking.Pipe()
        workers.append(forking.Process(target=_serve, args=(program, other_end), daemon=True))
        workers[-1].start()
        other_end.close()
        repeats[name] = math.ceil(TURN_SECONDS / pipes[name].recv())
    times = dict.fromkeys(programs, 0.0)
    for _ in range(rounds):
        for name, pipe in pipes.items():
            pipe.send(repeats[name])
            times[name] += pipe.recv() / rounds
    for pipe, worker in zip(pipes.values(), workers, strict=True):
        pipe.send(0)
        worker.join()
    return times
