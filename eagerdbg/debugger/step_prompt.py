"""The prompt between two training steps."""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from eagerdbg._python import console, notices
from eagerdbg.analysis import filters
from eagerdbg.commands import print_tensor, prompt
from eagerdbg.commands.command import Parser, pattern
from eagerdbg.debugger import parts
from eagerdbg.errors import UsageError
from eagerdbg.trace.records import Element, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.views import pager, stop_view, summary, terminal
from eagerdbg.views.output import Line, Output

_OWN = [
    ("run, r", "train one step and record it; -t N steps, -n compiled and unrecorded, -f FILTER until it passes"),
    ("run_info, ri", "describe this step"),
    ("print_feed, pf", "show its batch; or the values of a part, such as x, y or x[0, :4]"),
    ("continue, c", "train to the end, compiled and with no more prompts"),
    ("exit", "end the program"),
]
MATCHES_SHOWN = 8
_ROLES = "x", "y", "sample_weight"


@dataclass(frozen=True)
class Order:
    """What to run before the next prompt."""

    steps: float = 1
    #: Whether to record the step before the prompt.
    recorded: bool = True
    #: Record every step, and come back to the prompt as soon as one has such a tensor.
    until: filters.Query | None = None

    @property
    def records_next(self) -> bool:
        return self.until is not None or (self.recorded and self.steps == 1)


TO_THE_END = Order(math.inf, recorded=False)


@dataclass
class Step:
    """What the prompt is about."""

    number: int
    epoch: int
    model: Any
    batch: Any = None
    element: Element | None = None
    #: None before it has run.
    logs: Any = None
    trace: Trace | None = None
    error: BaseException | None = None

    def recorded(self) -> Trace:
        if self.trace is None:
            done = "has not run yet" if self.logs is None else "was not recorded"
            raise UsageError(f"step {self.number} {done}; `run` trains one step and records it")
        return self.trace

    def results(self) -> str:
        named = self.logs if isinstance(self.logs, dict) else {"loss": self.logs}
        scalars = (part for name, value in named.items() for part in parts.parts_of(value, name) if not part.value.ndim)
        return "  ".join(f"{part.path} {summary.number(part.value.item())}" for part in scalars)

    def feed(self) -> list[parts.Part]:
        roles = self.batch if isinstance(self.batch, tuple | list) and len(self.batch) <= len(_ROLES) else [self.batch]
        return [part for role, value in zip(_ROLES, roles, strict=False) for part in parts.parts_of(value, role)]


def _order(arguments: list[str], has_statistics: bool) -> Order:
    parser = Parser(prog="run", description=_OWN[0][1], allow_abbrev=False)
    add = parser.add_argument
    add("-t", "--times", type=int, metavar="N", help="train N steps, and record the last; with -f, at most N")
    add("-n", "--no_debug", action="store_true", help="stay compiled, and record nothing")
    add("-f", "--till_filter_pass", metavar="FILTER", help=f"{', '.join(filters.NAMED)}, or such as 'max > 100'")
    add("-fenn", "--filter_exclude_node_names", type=pattern, metavar="REGEX", help="with -f, ignore these ops")
    args = parser.parse_args(arguments)
    if args.times is not None and args.times < 1:
        raise UsageError(f"-t takes a number of steps from 1, not {args.times}")
    if args.till_filter_pass is None:
        return Order(args.times or 1, not args.no_debug)
    if args.no_debug or not has_statistics:
        raise UsageError("-f has to look at each step's tensors, so it cannot go with -n or with mode ops")
    filters.predicate(args.till_filter_pass)
    query = filters.Query(args.till_filter_pass, exclude=args.filter_exclude_node_names)
    return Order(args.times or math.inf, until=query)


def _under(feed: list[parts.Part], path: str) -> list[parts.Part]:
    """The part with this path, or the parts of the structure that has it."""
    # The quotes around a key do not survive the splitting into words.
    return [part for part in feed if re.match(rf"{re.escape(path)}($|[.\[])", re.sub("['\"]", "", part.path))]


def _print_feed(step: Step, arguments: list[str]) -> Iterator[Line]:
    parser = Parser(prog="print_feed", description=_OWN[2][1], allow_abbrev=False)
    parser.add_argument("part", nargs="?", help="such as x, y, x['image'] or x[0, :4] (default: all)")
    parser.add_argument("-a", "--all", action="store_true", help="print every value")
    args = parser.parse_args(arguments)
    feed = step.feed()
    wanted = args.part
    whole, slicing = (wanted, None) if wanted is None or _under(feed, wanted) else print_tensor.split_slice(wanted)
    if not (chosen := feed if whole is None else _under(feed, whole)):
        raise UsageError(f"the batch has no part {wanted}; it has {', '.join(part.path for part in feed) or 'none'}")
    for part in chosen:
        value = print_tensor.sliced(part.value, slicing)
        name = part.path + (f"[{slicing}]" if slicing else "")
        yield parts.Part(name, part.dtype, value).line()
        yield from summary.value_lines(value, args.all)
    if step.element and whole is None:
        yield from stop_view.element_lines(step.element)


def _run_info(step: Step) -> Iterator[Line]:
    state = "is next" if step.logs is None else "is done"
    if step.error:
        state = "failed"
    # Keras's progress bar counts epochs from 1.
    yield f"step {step.number} {state}, in epoch {step.epoch + 1} of {step.model.name}"
    facts = {
        "results": step.logs is not None and step.results(),
        "batch": step.element and summary.element_in_brief(step.element),
        "trace": step.trace and f"{len(step.trace.ops):,} ops in {summary.run_place(step.trace.path)}",
    }
    yield from (f"  {label:<9}{text}" for label, text in facts.items() if text)
    yield from (["  ", *part.line()] for part in step.feed())


def announce(step: Step, matches: list[Tensor], order: Order) -> None:
    if step.error is not None:
        outcome = f"step {step.number} raised {type(step.error).__name__}; `why` says where, and going on raises it"
    elif step.logs is None:
        outcome = f"paused before step {step.number}; `run` trains one step, and `help` lists the commands"
    else:
        recorded = "not recorded" if step.trace is None else summary.count_of(len(step.trace.ops), "op")
        outcome = f"step {step.number} is done ({recorded})  {step.results()}"
    lines: list[Line] = ["", f"eagerdbg: {outcome}"]
    if matches and order.until is not None:
        passed = str(order.until.tensor_filter)
        lines.append(f"the first tensors to pass {passed} (`lt -f {shlex.quote(passed)}` lists all):")
        lines += [["  ", *summary.named_line(t), f"  {summary.place(t.op.file, t.op.line)}"] for t in matches]
    terminal.tell(lines)


class StepPrompt:
    def __init__(self, has_statistics: bool) -> None:
        self._has_statistics = has_statistics
        self._step: Step | None = None
        self._read = prompt.reader(lambda: self._step.trace if self._step else None, _OWN)

    def _line(self) -> str | None:
        try:
            return self._read() if console.is_interactive() else console.scripted_line()
        except KeyboardInterrupt:
            if not console.is_interactive():
                raise
            return ""
        except EOFError:
            return None

    def _execute(self, step: Step, line: str) -> Order | None:
        name, *arguments = prompt.words_of(line)
        if name in prompt.HELP and arguments[:1] in (["run"], ["r"], ["print_feed"], ["pf"]):
            name = arguments[0]
            arguments = ["--help"]
        if name in ("run", "r"):
            return _order(arguments, self._has_statistics)
        if name in ("continue", "c"):
            return TO_THE_END
        if name in ("run_info", "ri", "print_feed", "pf"):
            lines = list(_run_info(step) if name in ("run_info", "ri") else _print_feed(step, arguments))
            pager.show(Output(lambda: lines, lambda: None))
        else:
            prompt.execute(step.recorded, line, _OWN)
        return None

    def ask(self, step: Step) -> Order:
        self._step = step
        while (line := self._line()) is not None:
            if line.strip() in prompt.LEAVE:
                raise SystemExit(1)
            with prompt.forgiving():
                if line.strip() and (order := self._execute(step, line.strip())):
                    return order
        notices.notice("the prompt has no more input, so training goes on without it")
        return TO_THE_END
