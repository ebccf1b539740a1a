"""What the `cuda` and `opencl` backends share: from kernel source to a verified, timed launch."""
