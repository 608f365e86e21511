"""Talk to a CI system."""
