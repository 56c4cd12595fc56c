from pathlib import Path
from typing import Annotated

import typer

from ..options import Device, Overrides, Photos, Plugins, Validation


def command(
    recipe: Annotated[str, typer.Argument(help="A recipe's name or file, or a checkpoint to fine-tune.")],
    data: Annotated[Path, typer.Option(help="A data set's root, a folder with low/ and high/, or one of photos.")],
    run: Annotated[Path, typer.Option("--output", "-o", help="The run's folder.")],
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run's last save.")] = False,
    start_from: Annotated[str | None, typer.Option("--from", help="Weights to fine-tune: a name or a file.")] = None,
    photos: Photos = None,
    validation: Validation = None,
    device: Device = None,
    plugin: Plugins = None,
) -> None:
    """Train a recipe."""
    from ...training import train

    train(
        recipe,
        data,
        run,
        overrides or (),
        resume=resume,
        start_from=start_from,
        photos=photos or (),
        validation=validation or (),
        device=device,
    )
    typer.echo(f"weights: {run / 'best.safetensors'}")
