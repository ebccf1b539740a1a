"""Users' own kernels: from Python, from TOML job files and from T1 files."""
