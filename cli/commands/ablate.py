from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import LowlightError
from ..options import Device, Photos, Plugins, Validation


def command(
    recipes: Annotated[
        list[str],
        typer.Argument(
            help="Recipes, folders of them such as ablations/msf_aca, and changes to all, such as train.steps=200."
        ),
    ],
    data: Annotated[Path, typer.Option(help="The data set to train on.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for runs and tables.")],
    seeds: Annotated[int, typer.Option(help="How many times to train each variant.")] = 3,
    vary: Annotated[list[str] | None, typer.Option(help="Values to sweep, such as params.aicebs=1,2,3.")] = None,
    score: Annotated[list[Path] | None, typer.Option(help="More pairs to score on, unseen by training.")] = None,
    jobs: Annotated[int, typer.Option(help="How many runs to train at once, each in its own process.")] = 1,
    photos: Photos = None,
    validation: Validation = None,
    device: Device = None,
    plugin: Plugins = None,
) -> None:
    """Train variants over several seeds and write a table. Run it again to resume."""
    from ...training.ablation import ablate

    overrides = [word for word in recipes if "=" in word and not Path(word).exists()]
    ablation = ablate(
        [word for word in recipes if word not in overrides],
        data,
        output,
        overrides,
        vary=vary or (),
        seeds=seeds,
        score=score or (),
        photos=photos or (),
        validation=validation or (),
        jobs=jobs,
        plugins=plugin or (),
        device=device,
        log=lambda line: typer.echo(line, err=True),
    )
    typer.echo(ablation.markdown)
    typer.echo(f"tables: {output / 'table'}.md, .csv and .tex", err=True)
    if ablation.failures:
        raise LowlightError("these runs failed and are not in the table:\n" + "\n".join(ablation.failures))
