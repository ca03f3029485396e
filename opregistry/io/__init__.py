"""Files, archives, limits and safe writing. Nothing here knows of graphs."""
