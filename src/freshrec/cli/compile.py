"""`freshrec compile`."""

import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from tempfile import TemporaryFile

from freshrec.cli.command import Command, CommandError
from freshrec.cli.terminal import note, say
from freshrec.settings.sources import Given


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--portable",
        action="store_true",
        help="For every CPU of this architecture, as an image needs, and not for this model alone.",
    )


def _compile(arguments: Namespace, _: Given) -> None:
    from freshrec.engine.jit import cache

    try:
        folder = cache.root()
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        raise CommandError(
            f"the compiled engine cannot be kept: {error}. Set NUMBA_CACHE_DIR to a folder that "
            "this user can write"
        ) from None
    if not arguments.portable:
        from freshrec.cli import compile_notice, every_kernel

        with compile_notice.announced(note):
            every_kernel.exercise()
        say(f"The compiled engine is in {folder}.")
        return
    for family in cache.families():  # a process compiles for one CPU only
        note(f"For {family} CPUs:")
        variables = os.environ | cache.variables_for(family)
        if subprocess.call([sys.executable, "-m", "freshrec", "compile"], env=variables):
            raise CommandError(f"compiling for {family} CPUs failed")
        cache.mark_of(family).touch()


COMMANDS = {"compile": Command(_compile, _arguments, (), ())}
