"""Finds the modules that fill the table of draws."""

import importlib
import pkgutil


def load_tables(framework):
    """Returns the framework's package."""
    package = importlib.import_module(f"differential.{framework}")
    for module in pkgutil.iter_modules(package.__path__):
        if not module.name.startswith("worker"):
            importlib.import_module(f"{package.__name__}.{module.name}")
    return package
