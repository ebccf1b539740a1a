"""Runs the ordinary loop's builds and timings on a Dask cluster."""
