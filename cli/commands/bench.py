import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ...common.errors import LowlightError, require
from ...common.files import write_text
from ...common.outputs import own_outputs
from ..options import Device, Overwrite, Plugins
from ..tables import print_table

_SELECTORS = (
    "A suite (kernels, inference, training or all), then any of its cases, shapes, modes and dtypes to keep to, as in "
    "kernels:loop,curve:large:backward or inference:lumen:1x3x720x1280. Any recipe or checkpoint is a case of "
    "inference and training.  [default: a few quick cases]"
)


def command(
    selectors: Annotated[list[str] | None, typer.Argument(help=_SELECTORS)] = None,
    rivals: Annotated[
        str | None, typer.Option(help="Some of eager,compile,onnxruntime,openvino, or none.  [default: all installed]")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.001, max=600, help="How long to sample each contender.")] = 0.5,
    jobs: Annotated[int, typer.Option(min=0, max=256, help="Compile the rivals first, in this many processes.")] = 0,
    limit: Annotated[float | None, typer.Option(min=0, help="Seconds after which --jobs gives up on the rest.")] = None,
    warm: Annotated[bool, typer.Option("--warm", help="Only fill the compile caches, for a later run.")] = False,
    count: Annotated[bool, typer.Option("--count", help="Count tensor ops and their bytes, and time nothing.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, with a row for each case.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Keep JSON here, after every case.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the ratios in a .png, .svg or .pdf file.")] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Time kernels, inference and training steps beside eager PyTorch, torch.compile and other runtimes."""
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise LowlightError(f"{plot}: the plot needs a file name that ends in .png, .svg or .pdf")
    if limit is not None and not jobs:
        raise LowlightError("--limit needs --jobs")
    if as_json and markdown:
        raise LowlightError("choose one of --json and --markdown; -o FILE keeps the JSON as well")
    if plot:
        require("matplotlib", "bench")
    with own_outputs("bench", [path for path in (output, plot) if path], overwrite):
        from ...benchmarks import report, runner
        from ...benchmarks.cases import OURS
        from ...benchmarks.selection import select
        from ...common.devices import choose_device
        from ...evaluation.tables import as_markdown

        chosen = choose_device(device)
        cases, others = select(selectors or (), chosen), runner.choose_rivals(rivals)
        if count:
            from ...benchmarks.counting import HEADER, count_cases

            counts = list(count_cases(cases, others))
            if markdown:
                typer.echo(as_markdown([HEADER, *counts]))
            else:
                print_table(HEADER, counts, 2)
            return
        if warm:
            runner.warm_caches(cases, others)
            return
        machine, failed = runner.describe_machine(chosen), False
        results: list[dict[str, Any]] = []
        document = {"machine": machine, "results": results}
        for result in runner.run_cases(cases, others, seconds, jobs, limit, plugins or ()):
            results.append(result)
            times = ", ".join(f"{name} {row['ms']:.3f}" for name, row in result["contenders"].items() if "ms" in row)
            typer.echo(f"[{len(results)}/{len(cases)}] {report.title(result)}: {times} ms", err=True)
            for name, row in result["contenders"].items():
                if "error" in row:
                    typer.echo(f"  {name} failed: {row['error']}", err=True)
                    failed |= name in OURS
            if output:
                write_text(output, json.dumps(document, indent=2))

        if as_json:
            typer.echo(json.dumps(document, indent=2))
        elif markdown:
            typer.echo(report.markdown(document))
        else:
            typer.echo(f"{report.heading(machine)}\n{report.allocator_note(machine)}")
            print_table(report.HEADER, [row for result in results for row in report.rows(result)], 2)
        if plot:
            report.plot(results, report.heading(machine), plot)
        if failed:
            raise typer.Exit(1)
