"""Installs the top-level folders as the one package `lowlight`."""

from pathlib import Path

from setuptools import setup

FOLDERS = [
    "benchmarks", "blocks", "cli", "common", "data", "evaluation", "inference",
    "kernels", "losses", "media", "metrics", "models", "recipes", "training",
]  # fmt: skip

setup(
    package_dir={"lowlight": "api"} | {f"lowlight.{folder}": folder for folder in FOLDERS},
    packages=["lowlight"]
    + [".".join(["lowlight", *init.parent.parts]) for folder in FOLDERS for init in Path(folder).rglob("__init__.py")],
    package_data={"": ["py.typed", "*.yaml", "*/*.yaml", "*/*/*.yaml", "*.html", "weights/*.safetensors"]},
)
