"""lowlight enhance"""

import gc
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...common.errors import LowlightError
from ...inference.settings import DEFAULT_MODEL, check_strength
from ..options import Device, Plugins

if TYPE_CHECKING:
    from ...inference import Enhancer
    from ...inference.jobs import Outcome
    from ...inference.plan import Plan, Task

REPORT_TITLE = "Before and after lowlight enhance"
NOTE_REPEATS = 3  # a phone's thousand HEIC files all get the same note, which would bury the errors


def command(
    inputs: Annotated[list[Path], typer.Argument(help="Photos, videos or folders.", readable=False)],
    output: Annotated[str, typer.Option("--output", "-o", help="A file for one input, or else a folder.")],
    model: Annotated[str, typer.Option(help="A name, a checkpoint or hf:owner/repo.")] = DEFAULT_MODEL,
    strength: Annotated[float, typer.Option(help="0 changes nothing; above 1 is brighter.")] = 1.0,
    format: Annotated[
        str | None, typer.Option(help="png, jpg, tif, webp or gif; mp4, mov, mkv or webm.  [default: each file's own]")
    ] = None,
    quality: Annotated[int | None, typer.Option(min=1, max=100, help="Of JPEG and WebP.  [default: 95]")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace results that exist. Never inputs.")] = False,
    strip_metadata: Annotated[
        bool, typer.Option("--strip-metadata", help="Drop date, place and camera. The colour profile stays.")
    ] = False,
    side_by_side: Annotated[bool, typer.Option("--side-by-side", help="Write before and after in one.")] = False,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML page of before-and-after sliders.")] = None,
    tile: Annotated[
        int | None, typer.Option(min=0, help="A tile's side; 0 runs whole.  [default: chosen to bound memory]")
    ] = None,
    device: Device = None,
    plugin: Plugins = None,
) -> None:
    """Brighten photos, videos or whole folders. Run it again to finish an interrupted job."""
    from ...common.ranks import joined_ranks
    from ...inference.jobs import Options, remove_leftovers, run_tasks
    from ...inference.plan import make_plan

    check_strength(strength)
    if report:
        _check_report(report, overwrite, side_by_side)
    plan = make_plan(inputs, output, format)

    def load() -> "Enhancer":
        with _collector_paused():
            from ...inference import Enhancer

            return Enhancer(model, strength, device, tile)

    with joined_ranks(timeout=timedelta(days=7)) as ranks:  # one rank may get a much longer video than another
        ours = ranks.share(plan.tasks)
        remove_leftovers(ours)
        tasks = [task for task in ours if overwrite or not os.path.isfile(task.target)]  # noqa: PTH113 (never raises)
        outcomes: list[Outcome] = []
        noted: Counter[str] = Counter()
        with _progress(tasks, shown=ranks.rank == 0) as show:
            options = Options(quality, strip_metadata, side_by_side)
            for outcome in run_tasks(tasks, load, options, lambda share: show(len(outcomes) + share)):
                outcomes.append(outcome)
                _tell(outcome, noted)
                show(len(outcomes))
        for note, count in noted.items():
            if count > NOTE_REPEATS:
                print(f"note: and {count - NOTE_REPEATS} more: {note}", file=sys.stderr)
        outcomes = ranks.gather(outcomes)
    if ranks.rank == 0:
        _summarise(plan, outcomes, output)
        failed = {outcome.task for outcome in outcomes if outcome.error}
        if report:
            _write_report(report, [task for task in plan.tasks if task not in failed and not task.is_video])
        if failed or plan.problems:
            raise typer.Exit(1)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Importing torch makes a million lasting objects, and looking for garbage among them takes a fifth of its time."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _progress(tasks: "list[Task]", shown: bool) -> Iterator[Callable[[float], None]]:
    if not (shown and sys.stderr.isatty() and (len(tasks) > 1 or any(task.is_video for task in tasks))):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Enhancing", total=len(tasks))
        yield lambda done: progress.update(bar, completed=done)


def _tell(outcome: "Outcome", noted: Counter[str]) -> None:
    task = outcome.task
    if outcome.error:
        print(f"error: {outcome.error}", file=sys.stderr)
    elif note := "; ".join(filter(None, [task.note, *outcome.notes])):
        noted[note] += 1
        if noted[note] <= NOTE_REPEATS:
            print(f"note: {task.source} -> {task.target}: {note}", file=sys.stderr)


def _summarise(plan: "Plan", outcomes: "list[Outcome]", output: str) -> None:
    from ...media.formats import RAW

    for problem in plan.problems:
        print(f"error: {problem}", file=sys.stderr)
    failed = sum(outcome.error is not None for outcome in outcomes)
    raw = sum(path.suffix.lower() in RAW for path in plan.skipped)
    others = {path.suffix.lower() or "no suffix" for path in plan.skipped} - RAW
    counts = {
        "enhanced": len(outcomes) - failed,
        "already there and kept (--overwrite replaces)": len(plan.tasks) - len(outcomes),
        "failed": failed + len(plan.problems),
        "skipped as camera raw": raw,
        f"skipped as not photos or videos ({', '.join(sorted(others))})": len(plan.skipped) - raw,
    }
    if len(plan.tasks) > 1 or not failed:
        place = plan.tasks[0].target if len(plan.tasks) == 1 else output
        line = f"{place}: " + ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        print(line.encode(errors="replace").decode())  # a name from an old card need not be UTF-8


def _check_report(path: Path, overwrite: bool, side_by_side: bool) -> None:
    if side_by_side:
        raise LowlightError("--report compares plain results, so it cannot be combined with --side-by-side")
    if path.suffix.lower() not in (".html", ".htm"):
        raise LowlightError(f"{path}: a report's name must end in .html")
    if path.exists() and not overwrite and f"<title>{REPORT_TITLE}<".encode() not in path.read_bytes():
        raise LowlightError(f"{path} exists and is not an earlier report; --overwrite replaces it")


def _write_report(path: Path, tasks: "list[Task]") -> None:
    from ...media.report import Report

    report = Report(REPORT_TITLE)
    for task in tasks:
        report.add(task.source.name, task.source, task.target)
    report.write(path)
    print(f"{path}: report written")
