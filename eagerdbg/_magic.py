"""The `%%eagerdbg` cell magic."""

import ast
import contextlib
import io
import itertools
import linecache
import shlex
import tokenize
from typing import Any

from eagerdbg import api
from eagerdbg._python import frames, notices
from eagerdbg.commands.command import Parser
from eagerdbg.errors import EagerdbgError
from eagerdbg.trace import folders, op_filter
from eagerdbg.views import summary

__tracebackhide__ = True

_HELP = "Run the cell in debug mode, record it, and show the finding."


def _parser() -> Parser:
    parser = Parser(prog="%%eagerdbg", description=_HELP, allow_abbrev=False)
    add = parser.add_argument
    add("--mode", choices=op_filter.MODES, default="health", help="what to keep of each tensor (default: %(default)s)")
    add("--dump-dir", default=folders.DEFAULT_DUMP_DIR, metavar="DIR", help="where runs go (default: %(default)s)")
    add("--seed", type=int, help="make unseeded shuffles and random ops repeat")
    add("--break", dest="breaks", action="append", default=[], metavar="WHAT", help="stop after such ops")
    return parser


def _parse(shell: Any, cell: str) -> tuple[ast.Module, str]:
    # Lines are numbered as the cell shows them.
    blank = len(cell) - len(cell.lstrip("\n"))
    source = "# %%eagerdbg\n" + "\n" * blank + shell.transform_cell(cell)
    name = next(each for number in itertools.count(1) if (each := f"<cell {number}>") not in linecache.cache)
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    return shell.transform_ast(shell.compile.ast_parse(source, name)), name


def _ends_in_semicolon(source: str) -> bool:
    """Whether a cell asks for its result not to be shown."""
    last = ""
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type != tokenize.COMMENT and token.string.strip():
            last = token.string
    return last == ";"


def _execute(shell: Any, tree: ast.Module, name: str) -> Any:
    """`run_cell` would swallow an exception, and the notebook would run on."""
    _eagerdbg_stack_root = True  # Stacks are cut at the frame that has a variable of this name.
    last = None
    if tree.body and isinstance(statement := tree.body[-1], ast.Expr):
        last, tree.body = statement.value, tree.body[:-1]
    exec(shell.compile(tree, name, "exec"), shell.user_global_ns, shell.user_ns)
    if last is not None:
        return eval(shell.compile(ast.Expression(last), name, "eval"), shell.user_global_ns, shell.user_ns)
    return None


def _run(shell: Any, line: str, cell: str) -> Any:
    from IPython.core.error import UsageError
    from IPython.display import display

    tree, name = _parse(shell, cell)
    with contextlib.ExitStack() as afterwards, contextlib.ExitStack() as stack:
        try:
            args = _parser().parse_args(shlex.split(line))
            stack.enter_context(api.debug_mode(args.seed))
            stops = api.break_on(args.breaks) if args.breaks else contextlib.nullcontext()
            run = stack.enter_context(api.record(args.dump_dir, args.mode))
        except SystemExit:  # After --help.
            return None
        except (EagerdbgError, ValueError) as error:
            raise UsageError(str(error)) from None

        @afterwards.callback
        @notices.showing("the cell's finding")
        def show_finding() -> None:
            display(api.why(run.path))
            where = summary.run_place(run.path)
            load = f"eagerdbg.load({'' if args.dump_dir == folders.DEFAULT_DUMP_DIR else repr(args.dump_dir)})"
            notices.notice(f"recorded {summary.count_of(run.op_count, 'op')} in {where}; {load} opens it")

        with stops:
            result = _execute(shell, tree, name)
        return None if _ends_in_semicolon(shell.transform_cell(cell)) else result


def load(shell: Any) -> None:
    def eagerdbg(line: str, cell: str) -> Any:
        try:
            return _run(shell, line, cell)
        except BaseException as error:
            error.__traceback__ = frames.without_our_frames(error.__traceback__)
            raise

    eagerdbg.__doc__ = _parser().format_help()
    shell.register_magic_function(eagerdbg, "cell")
