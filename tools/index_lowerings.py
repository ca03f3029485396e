"""Writes the catalog's index of lowerings. Run it after changing a lowering's signature or docstring."""

from opregistry.catalog.sources import DATA
from opregistry.formats.index import index_files

if __name__ == "__main__":
    for name, text in index_files().items():
        (DATA / name).write_text(text, encoding="utf-8")
