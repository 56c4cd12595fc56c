"""lowlight export"""

from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import LowlightError
from ..options import Plugins


def command(
    model: Annotated[str, typer.Argument(help="A name, a checkpoint or hf:owner/repo.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="NAME.onnx, or NAME.pt2 for torch.export.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    plugin: Plugins = None,
) -> None:
    """Write a folded model that takes any batch and size, and check it against PyTorch."""
    if output.exists() and not overwrite:
        raise LowlightError(f"{output} exists; --overwrite replaces it")

    from ...inference.export import export
    from ...models import create_model

    difference = export(create_model(model, pretrained=True), output)
    print(f"{output}: {output.stat().st_size / 1024:,.0f} KiB, within {difference:.1e} of PyTorch")
