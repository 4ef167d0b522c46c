import pytest

from freshrec.metrics.memory import Room, room

MACHINE = {"proc/meminfo": "MemTotal: 8000 kB\nMemFree: 10 kB\nMemAvailable: 5000 kB\nHuge: 0\n"}


def second_version(folder, limit, usage):
    return {
        f"sys/fs/cgroup/{folder}/memory.max": f"{limit}\n",
        f"sys/fs/cgroup/{folder}/memory.current": f"{usage}\n",
        f"sys/fs/cgroup/{folder}/memory.stat": "anon 5\nactive_file 30\ninactive_file 70\n",
    }


def first_version(limit, usage):
    return {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": str(limit),
        "sys/fs/cgroup/memory/memory.usage_in_bytes": str(usage),
        "sys/fs/cgroup/memory/memory.stat": "total_active_file 30\ntotal_inactive_file 70\n",
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        (MACHINE, Room(5_120_000, 8_192_000)),
        (MACHINE | {"proc/self/cgroup": "0::/\n"} | second_version(".", 1000, 800), (300, 1000)),
        (
            MACHINE
            | {"proc/self/cgroup": "0::/pod/worker\n"}
            | second_version("pod/worker", "max", 10)
            | second_version("pod", 1000, 900),
            (200, 1000),
        ),
        (MACHINE | first_version(1000, 800), (300, 1000)),
        (MACHINE | first_version(2**63 - 4096, 800), (5_120_000, 8_192_000)),
    ],
)
def test_the_room_is_the_least_of_the_machine_and_each_group(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert room(tmp_path) == expected
