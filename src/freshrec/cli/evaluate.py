"""`freshrec evaluate`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from freshrec.cli import file_options
from freshrec.cli.command import Command, UsageError, names_in
from freshrec.cli.terminal import note, progress, say, say_json, say_table
from freshrec.evaluation import formats, holdout, report
from freshrec.evaluation.formats import figure, interval
from freshrec.evaluation.summary import Estimate, Later, Summary, summarise
from freshrec.settings.events import plain_name
from freshrec.settings.model import ModelSettings
from freshrec.settings.sources import Given

if TYPE_CHECKING:
    from freshrec.evaluation.replay import Trace
    from freshrec.files import FileLog

MAX_FOLDS = 100


def _arguments(parser: ArgumentParser) -> None:
    file_options.add_to(parser, "+")
    add = parser.add_argument
    add("--json", action="store_true", help="Print JSON in place of the table.")
    add("--report", type=Path, metavar="FILE.html", help="Also write a page with plots and lists.")
    add("--folds", type=int, metavar="N", help="Also cross-validate the rating model.")
    add("--later", action="store_true", help="Also score one list a user on the coming weeks.")
    add(
        "--types",
        action="append",
        default=[],
        metavar="TYPE,...",
        help="Score only events of these types, as in purchase,cart. All are learned.",
    )
    add(
        "--against",
        type=Path,
        metavar="FILE",
        help="Do --later beside another system's lists, made at the cut that --later prints.",
    )
    add("--against-columns", metavar="MAP", help="Its columns: user=uid,item=sku,rank=3")
    add(
        "--strict",
        action="store_true",
        help="Score a user's events with one timestamp, as in a basket, before learning any.",
    )


def _evaluate(arguments: Namespace, given: Given) -> None:
    settings, page = given.read(ModelSettings), arguments.report
    if arguments.folds is not None and not 2 <= arguments.folds <= MAX_FOLDS:
        raise UsageError(f"--folds must be from 2 to {MAX_FOLDS}")
    if arguments.against_columns and not arguments.against:
        raise UsageError("--against-columns needs --against FILE")
    # `--report *.csv` must not cost the user a log, nor a mistyped folder the whole run.
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report takes a file name that ends in .html, not {page}")
    if page and not os.access(page.parent, os.W_OK):
        raise UsageError(f"--report: cannot write in the folder {page.parent}")
    types = _types(arguments.types, settings)
    against = _other_lists(arguments) if arguments.against else None
    with file_options.opened(arguments, settings) as rows:
        from freshrec.cli import compile_notice

        compile_notice.warm_up(settings)
        trace, summary = _measure(rows, arguments, settings, types, against)
    if arguments.json:
        say_json(summary.document())
    else:
        _show(summary)
    for warning in formats.warnings(summary):
        (note if arguments.json else say)(warning, "yellow")
    if page:
        _write_report(arguments, settings, trace, summary)


def _types(given: list[str], settings: ModelSettings) -> dict[str, int]:
    """The code of each type in --types."""
    types = {}
    for name in map(str.strip, ",".join(given).split(",") if given else ()):
        if (weight := settings.weights.get(plain_name(name))) is None:
            raise UsageError(
                f"--types: {name!r} is no event type. Name types as the log does, as in --types "
                "purchase,cart; the setting event_weights adds your own"
            )
        if weight <= 0:
            raise UsageError(f"--types: {name!r} has the weight {weight:g}, so it is never liked")
        types[name] = settings.type_codes[plain_name(name)]
    return types


def _other_lists(arguments: Namespace) -> dict[str, list[str]]:
    from freshrec import files

    options = files.ReadOptions(encoding=arguments.encoding, decimal=arguments.decimal)
    lists, read = files.read_lists(arguments.against, options, arguments.against_columns)
    for line in *read.lines(), f"  lists for {len(lists):,} users":
        note(line)
    return lists


def _measure(
    rows: "FileLog",
    arguments: Namespace,
    settings: ModelSettings,
    types: dict[str, int],
    against: dict[str, list[str]] | None,
) -> tuple["Trace", Summary]:
    from freshrec.evaluation import later
    from freshrec.evaluation.folds import MIN_RATINGS_A_FOLD, cross_validate
    from freshrec.evaluation.replay import evaluate

    events, codes, weeks, folds = rows.summary.events, list(types.values()) or None, None, None
    if arguments.later or against:
        with progress("Coming weeks", len(rows)) as done:
            try:
                weeks = later.measure(
                    rows.batches(), events, settings, types=codes, against=against, progress=done
                )
            except later.UnrelatedListsError as error:
                raise UsageError(f"{arguments.against}: {error}") from None
    with progress("Replaying", len(rows)) as done:
        trace = evaluate(
            rows.batches(), events, settings, strict=arguments.strict, types=codes, progress=done
        )
    if count := arguments.folds:
        with progress("Folds", count) as done:
            folds = cross_validate(rows.batches(), count, settings, lambda: done(1))
        if folds is None:
            least = MIN_RATINGS_A_FOLD * count
            note(f"No folds: {count} of them need at least {least} rated pairs.")
    return trace, summarise(
        trace,
        refused=rows.summary.rejected_by_reason,
        strict=arguments.strict,
        types=list(types),
        allow_seen=settings.allow_seen,
        folds=folds,
        later=weeks,
    )


def _write_report(
    arguments: Namespace, settings: ModelSettings, trace: "Trace", summary: Summary
) -> None:
    from freshrec.evaluation import examples

    names = [Path(file).name for file in arguments.files]
    files = {"items": arguments.items, "against": arguments.against}
    options = {name: Path(path).name for name, path in files.items() if path}
    options |= file_options.given(arguments)
    changed = settings.model_dump(mode="json", exclude_defaults=True)
    text = report.page(summary, trace, examples.choose(trace), names, options, changed)
    arguments.report.write_text(text, "utf-8", "replace")
    note(f"Wrote {arguments.report}")


def _with_interval(estimate: Estimate) -> str:
    return f"{figure(estimate.value)} {interval(estimate, around='()')}".rstrip()


def _show(summary: Summary) -> None:
    rows = []
    for name in formats.in_order(summary.methods):
        hit_rate, ndcg, coverage, lead = summary.methods[name]
        rows.append(
            [
                name,
                _with_interval(hit_rate),
                _with_interval(ndcg),
                figure(coverage, ".1%"),
                "" if name == "blend" else interval(lead, "+.3f"),
            ]
        )
    say()
    say_table(["method", "hit rate at 10", "nDCG at 10", ">coverage", "blend's lead"], rows)
    say()
    for label, error in ("RMSE", summary.rmse), ("MAE ", summary.mae):
        say(f"{label} {_with_interval(error)}")
    if folds := summary.folds:
        say(f"{len(folds.rmse)} folds: RMSE {fmean(folds.rmse):.4f}, MAE {fmean(folds.mae):.4f}")
    say()
    ties = ", with strict ties" if summary.strict else ""
    say(f"Scored: {formats.scored_events(summary)} and {summary.ratings:,} ratings{ties}.")
    say(f"Ranges are 95% intervals. `stored` is {formats.MEANINGS['stored']}.")
    say(formats.verdict(summary), "bold")
    if summary.later:
        _show_later(summary.later)


def _show_later(later: Later) -> None:
    say()
    if later.users:
        rows = []
        for name in formats.in_order(later.methods):
            recall, lead = later.methods[name]
            rows.append([name, _with_interval(recall), interval(lead, "+.3f") * (name != "blend")])
        say_table(["coming weeks", f"recall at {holdout.DEPTH}", "blend's lead"], rows)
        say()
        say(formats.later_protocol(later))
    say(formats.later_verdict(later), "bold")


COMMANDS = {
    "evaluate": Command(
        _evaluate,
        _arguments,
        settings=names_in(ModelSettings),
        featured=("allow_seen", "event_weights", "rating_scale"),
    )
}
