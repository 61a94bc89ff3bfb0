import os

# Otherwise JAX takes three quarters of the GPU when it starts.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# XLA's autotuner compares buffers that it has not written, which initcheck reports.
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0")
