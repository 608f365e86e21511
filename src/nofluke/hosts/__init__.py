"""CI hosts: read the running job, publish a verdict, keep a comment, and write workflows."""
