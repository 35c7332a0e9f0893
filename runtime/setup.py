"""Build `paceline-runtime`: the package of `paceline`, without the libraries that only training needs."""

import re
import tomllib
from pathlib import Path

from setuptools import find_packages, setup

LEFT_OUT = ("torch", "scipy", "lightgbm", "onnx")
MADE_OPTIONAL = {"pretrained": "tokenizers", "excel": "fastexcel"}
SHARED_EXTRAS = ("s3", "gcs", "postgres", "stats")
# Later releases work, but add 60 MB of code that an export never runs. These have no build for Python 3.15.
SIZE_CAPS = [f"{cap}; python_version < '3.15'" for cap in ("pyarrow<26", "onnxruntime<1.29")]

full = tomllib.loads(Path("../pyproject.toml").read_text("utf-8"))
project, extras = full["project"], full["project"]["optional-dependencies"]
lines = [*project["dependencies"], *extras["onnx"], *extras["serve"]]
requirements = {name: line for line in lines if (name := re.split(r"[^\w.-]", line)[0]) not in LEFT_OUT}
optional = {extra: [requirements.pop(name)] for extra, name in MADE_OPTIONAL.items()}
Path("build").mkdir(exist_ok=True)

setup(
    version=project["version"],
    python_requires=project["requires-python"],
    install_requires=[*requirements.values(), *SIZE_CAPS],
    extras_require=optional | {name: extras[name] for name in SHARED_EXTRAS},
    entry_points={"console_scripts": [f"{name} = {target}" for name, target in project["scripts"].items()]},
    package_dir={"": "../src"},
    packages=find_packages("../src"),
    package_data=full["tool"]["setuptools"]["package-data"],
    include_package_data=False,
    options={"egg_info": {"egg_base": "build"}},  # by default it would be written among the source
)
