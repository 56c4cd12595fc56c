"""lowlight enhance"""

import atexit
import gc
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...common.errors import LowlightError
from ...common.outputs import check_outputs, own_outputs, sha256
from ...common.text import printable
from ...inference.settings import DEFAULT_MODEL, DTYPES, check_dtype, check_strength
from ..options import Device, Plugins

if TYPE_CHECKING:
    from torch import nn

    from ...inference import Enhancer
    from ...inference.jobs import Outcome
    from ...inference.plan import Plan, Task

REPORT_TITLE = "Before and after lowlight enhance"
NOTE_REPEATS = 3  # a phone's thousand HEIC files all get the same note, which would bury the errors


def command(
    inputs: Annotated[list[Path], typer.Argument(help="Photos, videos or folders.", readable=False)],
    output: Annotated[str, typer.Option("--output", "-o", help="A file for one input, or else a folder.")],
    model: Annotated[str, typer.Option(help="A name, a checkpoint, hf:owner/repo or a baseline.")] = DEFAULT_MODEL,
    strength: Annotated[float, typer.Option(help="0 changes nothing; above 1 is brighter.")] = 1.0,
    format: Annotated[
        str | None, typer.Option(help="png, jpg, tif, webp or gif; mp4, mov, mkv or webm.  [default: each file's own]")
    ] = None,
    quality: Annotated[int | None, typer.Option(min=1, max=100, help="Of JPEG and WebP.  [default: 95]")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace whatever exists, but no input.")] = False,
    strip_metadata: Annotated[
        bool, typer.Option("--strip-metadata", help="Drop date, place and camera. The colour profile stays.")
    ] = False,
    side_by_side: Annotated[bool, typer.Option("--side-by-side", help="Write before and after in one.")] = False,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML page of before-and-after sliders.")] = None,
    tile: Annotated[
        int | None, typer.Option(min=0, help="A tile's side; 0 runs whole.  [default: chosen to bound memory]")
    ] = None,
    dtype: Annotated[str, typer.Option(help=f"The model's arithmetic: {', '.join(DTYPES)}.")] = "float32",
    device: Device = None,
    plugin: Plugins = None,
) -> None:
    """Brighten photos, videos or whole folders. Run it again to finish an interrupted job."""
    from ...common.claims import claimed_plan
    from ...common.ranks import joined_ranks
    from ...inference.jobs import Options, run_tasks
    from ...inference.plan import make_plan
    from ...inference.results import Results

    check_strength(strength)
    check_dtype(dtype)
    if report:
        _check_report(report, overwrite, side_by_side)
    options = Options(quality, strip_metadata, side_by_side)
    find_model = cache(partial(_find_model, model))

    def settings() -> dict[str, Any]:
        code = {"model": find_model()[1], "plugins": [sha256(file) for file in plugin or []]}
        return code | {"strength": strength, "tile": tile, "dtype": dtype} | asdict(options)

    def load() -> "Enhancer":
        with _garbage_collection_paused():
            from ...inference import Enhancer

            return Enhancer(find_model()[0], strength, device, tile, dtype)

    def plan_job() -> "Plan":
        return make_plan(inputs, output, format, Results(overwrite=overwrite))

    # The timeout is long because one rank may get a much longer video than another.
    with joined_ranks(timeout=timedelta(days=7)) as ranks, ExitStack() as claim:
        plans = []
        if ranks.rank == 0:
            plans.append(claim.enter_context(claimed_plan(plan_job, _targets, _print_waiting)))
        (plan,) = ranks.gather(plans)
        tasks, results = ranks.share(plan.tasks), Results(settings, overwrite)
        if any(task.is_video for task in tasks):
            _let_idle_threads_sleep()
        outcomes: list[Outcome] = []
        noted: Counter[str] = Counter()
        with _progress(tasks, shown=ranks.rank == 0) as show:
            for outcome in run_tasks(tasks, load, results, options, lambda share: show(len(outcomes) + share)):
                outcomes.append(outcome)
                _print_outcome(outcome, noted)
                show(len(outcomes))
        for note, count in noted.items():
            if count > NOTE_REPEATS:
                print(f"note: and {count - NOTE_REPEATS} more: {note}", file=sys.stderr)
        outcomes = ranks.gather(outcomes)
    if ranks.rank == 0:
        _print_summary(plan, outcomes, output)
        failed = {outcome.task for outcome in outcomes if outcome.error}
        if report:
            _write_report(report, [task for task in plan.tasks if task not in failed and not task.is_video], overwrite)
        if failed or plan.problems:
            raise typer.Exit(1)


def _find_model(name: str) -> "tuple[Path | nn.Module, str]":
    """What to load, and a text that changes whenever that does."""
    with _garbage_collection_paused():
        from ...models.zoo import checkpoint_path, shipped_weights, trained_weights

    if name not in shipped_weights() and not Path(name).suffix:  # importing the baselines takes time
        from ...evaluation.baselines import BASELINES

        if name in BASELINES:
            return BASELINES[name](), name
    path = checkpoint_path(name) or trained_weights(name)
    return path, sha256(path) if path.is_file() else ""  # loading it says what is wrong


def _targets(plan: "Plan") -> list[Path]:
    return [task.target for task in plan.tasks]


def _print_waiting(folder: Path) -> None:
    print(f"note: waiting for another job, which is writing some of the same files in {folder}", file=sys.stderr)


def _let_idle_threads_sleep() -> None:
    """OpenMP's threads otherwise spin between operations, on cores that the encoder needs."""
    if "torch" not in sys.modules:  # OpenMP reads this when it is loaded
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def _unfreeze_for_triton() -> None:
    """Triton would list its frozen objects as leaks when Python exits."""
    if "triton" in sys.modules:
        gc.unfreeze()


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Importing torch makes a million lasting objects, and looking for garbage among them takes a fifth of its time."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(_unfreeze_for_triton)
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


def _print_outcome(outcome: "Outcome", noted: Counter[str]) -> None:
    task = outcome.task
    if outcome.error:
        print(f"error: {outcome.error}", file=sys.stderr)
    elif not outcome.kept and (note := "; ".join(filter(None, [task.note, *outcome.notes]))):
        noted[note] += 1
        if noted[note] <= NOTE_REPEATS:
            print(f"note: {task.source} -> {task.target}: {note}", file=sys.stderr)


def _print_summary(plan: "Plan", outcomes: "list[Outcome]", output: str) -> None:
    from ...media.raw import NEEDS_RAWPY

    for path in plan.skipped_raw:
        print(f"note: {path} is skipped: {NEEDS_RAWPY}", file=sys.stderr)
    for problem in plan.problems:
        print(f"error: {problem}", file=sys.stderr)
    failed = sum(outcome.error is not None for outcome in outcomes)
    kept = sum(outcome.kept for outcome in outcomes)
    others = {path.suffix.lower() or "no suffix" for path in plan.skipped}
    counts = {
        "enhanced": len(outcomes) - failed - kept,
        "already there and up to date": kept,
        "failed": failed + len(plan.problems),
        "skipped as earlier results": len(plan.earlier_results),
        "skipped as camera raw": len(plan.skipped_raw),
        f"skipped as not photos or videos ({', '.join(sorted(others))})": len(plan.skipped),
    }
    if len(plan.tasks) > 1 or not failed:
        place = plan.tasks[0].target if len(plan.tasks) == 1 else output
        line = f"{place}: " + ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        print(printable(line))  # a name from an old card need not be UTF-8


def _check_report(path: Path, overwrite: bool, side_by_side: bool) -> None:
    if side_by_side:
        raise LowlightError("--report compares plain results, so it cannot be combined with --side-by-side")
    if path.suffix.lower() not in (".html", ".htm"):
        raise LowlightError(f"{path}: a report's name must end in .html")
    check_outputs("enhance", [path], overwrite)


def _write_report(path: Path, tasks: "list[Task]", overwrite: bool) -> None:
    from ...media.photos import read_srgb
    from ...media.report import MOST_SHOWN, Report

    report = Report(REPORT_TITLE)
    for index, task in enumerate(tasks):
        before, after = (read_srgb(path) if index < MOST_SHOWN else path for path in (task.source, task.target))
        report.add(task.source.name, before, after)
    with own_outputs("enhance", [path], overwrite):
        report.write(path)
    print(printable(f"{path}: report written"))
