"""The one way to run a kernel over points: in blocks, on threads, devices or Dask."""
