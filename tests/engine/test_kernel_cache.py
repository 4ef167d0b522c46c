"""Where compiled kernels are kept."""

import os
import subprocess
import sys

from freshrec.engine.jit import cache

MODULE = """
import sys
from freshrec.engine.jit.decorators import kernel

@kernel
def double(number):
    return 2 * number

print(double(21))
if double.stats.cache_misses:
    print("Compiled.", file=sys.stderr)
"""


def run(folder, **variables):
    (folder / "doubling.py").write_text(MODULE)
    command = [sys.executable, folder / "doubling.py"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.stdout == "42\n", done.stderr
    return done.stderr


def test_two_kinds_of_cpu_on_one_volume_share_no_index(tmp_path):
    run(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "kernels"))
    run(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "kernels"), NUMBA_CPU_NAME="generic")
    assert len(list((tmp_path / "kernels").rglob("*.nbi"))) == 2


def test_a_cache_for_a_family_serves_this_cpu_from_another_path_and_time(tmp_path):
    built, elsewhere = tmp_path / "built", tmp_path / "elsewhere"
    elsewhere.mkdir()
    assert "Compiled." in run(
        tmp_path, NUMBA_CACHE_DIR=str(built), **cache.variables_for("generic")
    )
    (built / cache.mark_of("generic").name).touch()
    copied = built.rename(elsewhere / "kernels")
    assert run(elsewhere, NUMBA_CACHE_DIR=str(copied)) == ""


def test_a_user_without_a_writable_folder_can_run_and_is_told_what_to_set(tmp_path):
    (tmp_path / "home").touch()
    told = run(tmp_path, HOME=str(tmp_path / "home"), XDG_CACHE_HOME="", NUMBA_CACHE_DIR="")
    assert "NUMBA_CACHE_DIR" in told
    assert not list(tmp_path.rglob("*.nbi"))  # beside the source, it would outlive an upgrade
