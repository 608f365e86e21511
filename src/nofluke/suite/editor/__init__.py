"""Write or remove one quarantine entry, and leave every other byte of its file as it was."""
