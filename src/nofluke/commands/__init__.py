"""The use cases. Only the names that `nofluke` itself exports are public."""
