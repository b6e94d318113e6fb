"""Times rivals in turns, so that a busy machine slows them all alike."""

import math
import multiprocessing
import statistics
import time

TURN_SECONDS = 0.1
WARM_STEPS = 3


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
        while repeats := pipe.recv():
            pipe.send(seconds(step, repeats))


def _turn(pipe, repeats):
    pipe.send(repeats)
    return pipe.recv()


def kernel_seconds(trace, first_step):
    """The mean time that TensorFlow took for the ops of one step, which no recorder can save. Without the pipeline."""
    ops = [op for op in trace.ops if op.step >= first_step and op.duration and not op.element]
    ops = [op for op in ops if "Iterator" not in op.type]
    steps = {op.step for op in ops if op.phase == "backward"}
    return sum(op.duration for op in ops if op.step in steps and not math.isnan(op.duration)) / len(steps)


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
        # A function is traced in the first step, and a recorder meets the last of its ops in the second. To a recorder
        # the caller's line is part of an op's place, so these steps are called from the same one as those that count.
        repeats[name] = math.ceil(TURN_SECONDS / min(_turn(pipes[name], 1) for _ in range(WARM_STEPS)))
    times = dict.fromkeys(programs, 0.0)
    for _ in range(rounds):
        for name, pipe in pipes.items():
            times[name] += _turn(pipe, repeats[name]) / rounds
    for pipe, worker in zip(pipes.values(), workers, strict=True):
        pipe.send(0)
        worker.join()
    return times
