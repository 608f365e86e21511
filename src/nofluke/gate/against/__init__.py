"""History screens, and the base commit decides."""
