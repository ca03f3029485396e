"""One folder for each file format: a reader, and the lowerings of its operators."""
