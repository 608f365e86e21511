"""Where trials are taken: in this process, in a child process, or on a Dask cluster."""
