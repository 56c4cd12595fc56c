import json
import re
from pathlib import Path
from typing import Annotated

import typer

from ...common.errors import LowlightError
from ...common.outputs import own_outputs
from ..options import Overrides, Overwrite, Plugins
from ..tables import print_table

LARGEST_PIXELS = 4096 * 2160


def command(
    model: Annotated[str, typer.Argument(help="A recipe's name or file, or a checkpoint.")] = "lumen",
    overrides: Overrides = None,
    size: Annotated[str, typer.Option(help="WIDTHxHEIGHT of the input.")] = "600x400",
    folded: Annotated[bool, typer.Option("--folded", help="As it runs for inference.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON schema of recipes, for editors.")] = False,
    diagram: Annotated[
        Path | None, typer.Option(help="Draw the model in this .svg, .png, .pdf or .dot file, and print no table.")
    ] = None,
    overwrite: Overwrite = False,
    plugin: Plugins = None,
) -> None:
    """Print each node of a model with its shape, parameters and MACs, or draw the model as a diagram."""
    from ...blocks import reparameterize
    from ...losses.objective import check_terms
    from ...models import Network, find_recipe
    from ...models.diagram import draw_diagram
    from ...models.network import build_network
    from ...models.schema import recipe_file_schema
    from ...models.summary import summarize

    if schema:
        typer.echo(json.dumps(recipe_file_schema(), indent=1))
        return
    match = re.fullmatch(r"([1-9]\d{0,5})[xX]([1-9]\d{0,5})", size)
    if not match or int(match[1]) * int(match[2]) > LARGEST_PIXELS:
        raise LowlightError(f"--size takes WIDTHxHEIGHT, such as 600x400, up to 4096x2160 pixels in all, not {size!r}")
    recipe = find_recipe(model, overrides or ())
    check_terms(recipe.train.losses)
    network = reparameterize(build_network(recipe)) if folded else build_network(recipe).eval()
    assert isinstance(network, Network)
    if diagram:
        with own_outputs("show", [diagram], overwrite):
            draw_diagram(network, diagram)
        typer.echo(f"diagram: {diagram}")
        return
    nodes = summarize(network, int(match[2]), int(match[1]))
    rows = []
    for node in nodes:
        counts = [f"{count:,}" if node.reaches_output else f"({count:,})" for count in (node.parameters, node.macs)]
        rows.append((node.name, node.block, ", ".join(node.sources), "x".join(map(str, node.shape)), *counts))
    used = [node for node in nodes if node.reaches_output]
    totals = (f"{sum(node.parameters for node in used):,}", f"{sum(node.macs for node in used):,}")
    typer.echo(recipe.description or model)
    print_table(("node", "block", "from", "shape", "parameters", "MACs"), [*rows, ("total", "", "", "", *totals)], 3)
    if len(used) < len(nodes):
        typer.echo("The output does not depend on the nodes in brackets, so the total leaves them out.")
