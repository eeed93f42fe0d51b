"""Defer the imports that ADK and Cloud Logging make for features that few functions use.

Together they load Authlib, Requests, gRPC, protobuf and FastAPI's routing, which take a fifth of a
cold start. The modules that import them get a `__lazy_modules__` attribute (PEP 810) before they
execute, so Python loads each import on its first use. No other module is affected: the process-wide
lazy import mode stays unchanged. A module that has been imported already, or has been renamed,
loads as usual.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

LAZY_IMPORTS = frozendict(
    {
        "fastapi": ("fastapi",),
        "google.adk.auth": ("google.adk.auth.auth_handler",),
        "google.cloud.logging_v2": ("google",),
    }
)
"""For each importing package, the packages that its modules import lazily."""


class PackageSet:
    """Contains the names of `packages` and of all modules in them."""

    def __init__(self, *packages: str) -> None:
        self.prefixes = tuple(f"{package}." for package in packages)

    def __contains__(self, module_name: str) -> bool:
        return f"{module_name}.".startswith(self.prefixes)


class LazyImportLoader(SourceFileLoader):
    """Executes a module with the imports of `lazy_modules` deferred."""

    def __init__(self, name: str, path: str, lazy_modules: PackageSet) -> None:
        super().__init__(name, path)
        self.lazy_modules = lazy_modules

    def exec_module(self, module: ModuleType) -> None:
        """Set `__lazy_modules__` on `module`, and execute it."""
        vars(module)["__lazy_modules__"] = self.lazy_modules
        super().exec_module(module)


class LazyImportFinder:
    """Gives the modules of the packages in `LAZY_IMPORTS` a `LazyImportLoader`."""

    def __init__(self) -> None:
        self.rules = [(PackageSet(name), PackageSet(*lazy)) for name, lazy in LAZY_IMPORTS.items()]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec of the module `name`, or None to leave it to the other finders."""
        for importers, lazy_modules in self.rules:
            spec = PathFinder.find_spec(name, path, target) if name in importers else None
            if spec and type(spec.loader) is SourceFileLoader:
                spec.loader = LazyImportLoader(name, spec.loader.path, lazy_modules)
                return spec
        return None


# The framework is imported before it imports main.py. Any other program is left unchanged.
if "functions_framework" in sys.modules and PathFinder in sys.meta_path:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), LazyImportFinder())
