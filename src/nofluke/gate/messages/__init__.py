"""Every sentence that the gate stores in a summary."""
