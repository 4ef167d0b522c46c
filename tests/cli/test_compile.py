"""`freshrec compile`, and what a command shows while the engine compiles."""

import io
import re
import subprocess
import sys

import pytest

from freshrec.cli import compile_notice, main
from freshrec.engine import warm_up
from freshrec.engine.jit import decorators
from freshrec.settings.model import ModelSettings

# Prints each kernel that has not run, and that no compiled function names.
LEFT_OUT = """
import importlib, pkgutil
import freshrec.engine
from freshrec.cli import main
from freshrec.engine.jit.decorators import declared
from freshrec.ranking.rules import merge

assert main(["compile"]) == 0
for module in pkgutil.walk_packages(freshrec.engine.__path__, "freshrec.engine."):
    importlib.import_module(module.name)
compiled = [merge, *(each.py_func for each in declared)]
named = {name for each in compiled for name in each.__code__.co_names}
kernels = [each for each in declared if not each.targetoptions.get("no_cpython_wrapper")]
print([each.__name__ for each in kernels if not (each.signatures or each.__name__ in named)])
"""


def test_compile_leaves_out_no_kernel():
    """An image would compile a kernel that `cli/every_kernel.py` lacks, in every container."""
    done = subprocess.run([sys.executable, "-c", LEFT_OUT], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[]"], done.stdout + done.stderr


def test_compile_refuses_a_folder_that_cannot_keep_the_result(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "file/kernels"))
    assert main(["compile", "--portable"]) == 1
    assert "Set NUMBA_CACHE_DIR" in capsys.readouterr().err


class Terminal(io.StringIO):
    def isatty(self):
        return True


def told_while_compiling(monkeypatch, stream):
    functions, told = [decorators.inner(lambda number: number + 1) for _ in range(4)], []
    monkeypatch.setattr(compile_notice, "declared", functions)
    monkeypatch.setattr(sys, "stderr", stream)
    with compile_notice.announced(told.append), warm_up.under_way():
        for function in functions:
            function.compile("(int64,)")
    assert told[0].startswith("Compiling the engine. Later starts")
    assert re.fullmatch(r"Compiled the engine in \d+ s\.", told[-1])
    return told[1:-1]


def test_a_log_gets_a_few_lines_of_progress(monkeypatch):
    told = told_while_compiling(monkeypatch, pipe := io.StringIO())
    assert told == [f"Compiling the engine: {percent}%." for percent in (24, 49, 74, 99)]
    assert "\x1b" not in pipe.getvalue()


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert told_while_compiling(monkeypatch, terminal := Terminal()) == []
    assert "━" in terminal.getvalue() and "99/100" in terminal.getvalue()


def test_an_interrupted_compilation_is_not_called_done():
    told = []
    with (
        pytest.raises(KeyboardInterrupt),
        compile_notice.announced(told.append),
        warm_up.under_way(),
    ):
        decorators.inner(lambda number: number + 1).compile("(int64,)")
        raise KeyboardInterrupt
    assert len(told) == 1


def test_a_start_that_compiles_nothing_says_nothing():
    with compile_notice.announced(pytest.fail):
        compile_notice.Engine.warm_up(ModelSettings())
