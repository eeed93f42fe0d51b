"""Rules for the package's source that the linters do not check."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.adk_function.support.processes import ROOT

SOURCES = (ROOT / "adk_function").rglob("*.py")
NODES = [node for file in SOURCES for node in ast.walk(ast.parse(file.read_text()))]


def normalize_name(name):
    return re.split(r"[^\w.-]", name)[0].lower().replace("_", "-")


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    declared = set(map(normalize_name, project["dependencies"] + extras))
    imported = {node.module for node in NODES if isinstance(node, ast.ImportFrom)}
    imported |= {
        alias.name for node in NODES if isinstance(node, ast.Import) for alias in node.names
    }
    top_level_names = {name.split(".")[0] for name in imported}
    top_level_names -= {*sys.stdlib_module_names, "adk_function"}
    providers = packages_distributions()
    assert {"aiohttp", "google"} <= top_level_names
    assert [
        top for top in top_level_names if not declared & set(map(normalize_name, providers[top]))
    ] == []
