"""Each command's arguments and help. Commands import their work lazily, to keep `--help` quick."""
