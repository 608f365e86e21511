"""Finding regressions with a base commit. History says where to look, and the base decides."""
