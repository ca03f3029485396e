"""--plugin and --replace, which every command takes."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from opregistry.errors import Error


def load_named_plugins(arguments: Sequence[str]) -> list[str]:
    """Returns the other arguments."""
    if not any(word.startswith("--plugin") for word in arguments):
        return list(arguments)
    from opregistry.plugins import load_plugin

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--plugin", action="append", default=[])
    parser.add_argument("--replace", action="store_true")
    try:
        options, rest = parser.parse_known_args(arguments)
    except argparse.ArgumentError:
        raise Error("--plugin needs a file.") from None
    for path in options.plugin:
        load_plugin(path, options.replace)
    return rest
