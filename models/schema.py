"""What a recipe may say."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, StringConstraints

from ..common.schema import Strict

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*$", max_length=64)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=1, le=8192)]
Batch = Annotated[int, Field(ge=1, le=65536)]
Patch = Side | Annotated[list[Side], Field(min_length=2, max_length=2)]


class Node(Strict):
    """A block or a subgraph. Any other key is an option of the block, or a parameter of the subgraph."""

    model_config = ConfigDict(extra="allow")

    block: str | None = None
    sources: str | list[str] | None = Field(default=None, alias="from")
    repeat: int | str = 1
    collect: bool = False


class Subgraph(Strict):
    inputs: list[Name] = Field(default=["input"], min_length=1)
    params: dict[Name, Any] = {}
    nodes: dict[Name, Node] = Field(min_length=1)


class Optimizer(Strict):
    """Adam, with decoupled weight decay."""

    lr: Positive = 1e-3
    betas: list[Fraction] = Field(default=[0.9, 0.999], min_length=2, max_length=2)
    weight_decay: float = Field(default=0.0, ge=0)


class Schedule(Strict):
    shape: Literal["cosine", "constant"] = "cosine"
    warmup: Fraction = 0.0
    final: Share = 0.01


class Synthetic(Strict):
    """Pairs made from well-exposed photos. Each `Share` is the chance that a pair gets that treatment."""

    share: Share = 0.5
    stops: list[float] = Field(default=[1.0, 8.0], min_length=2, max_length=2)
    level: float = Field(default=0.46, ge=0.3, le=0.7)
    stretch: Share = 0.7
    unchanged: Share = 0.15
    uneven: Share = 0.25
    lamps: Share = 0.25
    spotlit: Share = 0.0
    flat: Share = 0.3
    colour: Share = 0.3
    grey: Share = 0.04
    jpeg: Share = 0.6
    noise: float = Field(default=1.0, ge=0)


class Augment(Strict):
    resize: Patch | None = None
    crop: Literal["random", "centre"] = "random"
    flip: bool = True
    rotate: bool = False
    wide: Share = 0.0
    whole: Share = 0.0
    exposure: float = Field(default=0.0, ge=0)
    synthetic: Synthetic | None = None


class Finish(Strict):
    """The last part of a run, on other patches."""

    share: Share
    batch: Batch
    patch: Patch


class Train(Strict):
    steps: Count = 10_000
    batch: Batch = 8
    patch: Patch = 128
    finish: Finish | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    losses: dict[str, Any] = {"l1": 1.0}
    optimizer: Optimizer = Field(default_factory=Optimizer)
    schedule: Schedule = Field(default_factory=Schedule)
    augment: Augment = Field(default_factory=Augment)
    init_std: Positive | None = None
    freeze: list[str] = []
    ema: Fraction = 0.999
    clip: Positive | None = 1.0
    accumulate: Count = 1
    validation: Fraction = 0.07
    save_every: Count = 1000
    log_every: Count = 50
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    graph: bool = True
    compile: bool = False
    memory_gb: float = Field(default=8.0, ge=0)
    workers: int = Field(default=2, ge=0, le=256)


class Recipe(Strict):
    description: str = ""
    params: dict[Name, Any] = {}
    subgraphs: dict[Name, Subgraph] = {}
    nodes: dict[Name, Node] = Field(min_length=1)
    train: Train = Field(default_factory=Train)

    def plain(self) -> dict[str, Any]:
        """As JSON data, with every default spelt out so that a later change of default cannot alter it."""
        return self.model_dump(mode="json", by_alias=True)


def recipe_file_schema() -> dict[str, Any]:
    """The JSON schema of a recipe as it is written, where `extends` may supply the nodes or null remove one."""
    schema = Recipe.model_json_schema()
    schema["properties"]["extends"] = {"type": "string"}
    nodes = schema["properties"]["nodes"]
    nodes["patternProperties"] = {
        key: {"anyOf": [node, {"type": "null"}]} for key, node in nodes["patternProperties"].items()
    }
    del schema["required"]
    return schema
