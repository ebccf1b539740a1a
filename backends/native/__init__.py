"""What the `cuda`, `hip` and `opencl` backends share: from source to a verified, timed launch."""
