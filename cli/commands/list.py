from ..options import Plugins
from ..tables import print_table


def command(plugin: Plugins = None) -> None:
    """List the blocks, losses, recipes and trained weights."""
    from ...blocks.registry import BLOCKS, block_options
    from ...losses import LOSSES
    from ...models.recipe import load_recipe, shipped_recipes
    from ...models.zoo import shipped_weights

    def gist(thing: type) -> str:
        return (thing.__doc__ or "").strip().split("\n")[0]

    blocks = [(name, gist(BLOCKS[name]), ", ".join(block_options(name))) for name in sorted(BLOCKS)]
    print_table(("blocks", "", "options"), blocks)
    print_table(("losses", ""), [(name, gist(LOSSES[name])) for name in sorted(LOSSES)])
    print_table(("recipes", ""), [(name, load_recipe(name).description) for name in shipped_recipes()])
    print_table(
        ("weights", ""), [(name, f"{file.stat().st_size // 1024} KiB") for name, file in shipped_weights().items()]
    )
