"""See the requests that Python code makes to model APIs, and tie each to its trial."""
