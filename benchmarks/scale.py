"""What an event and a list cost with ten times the events, users and items."""

from benchmarks import lists, table
from benchmarks.setting import Bench


def run(bench: Bench) -> None:
    table.note(f"An event's cost is the mean over the whole stream. {lists.METHOD}")
    sizes = bench.large, bench.large.times(10)
    list_rates = lists.compare(bench, sizes[0], 1, aim=2), lists.compare(bench, sizes[1], 8)
    event_rates = [bench.model(size).events_per_second for size in sizes]
    for work, (before, after) in ("An event", event_rates), ("A list", list_rates):
        table.result(
            f"{work} at ten times the size",
            table.duration(1 / after),
            f"freshrec before: {table.duration(1 / before)}",
            before / after,
            table.at_most(before / after, 1.5),
        )
