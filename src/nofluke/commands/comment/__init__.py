"""Tell a pull or merge request about its runs."""
