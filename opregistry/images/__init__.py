"""A picture to a feed, a model's own pre-processing file, and results drawn on a picture."""
