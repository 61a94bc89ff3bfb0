import os

# Otherwise JAX takes three quarters of the GPU when it starts.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
