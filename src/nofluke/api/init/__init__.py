"""Set a project up."""
