"""Drop-in modules: other libraries' names and argument orders, on this one's kernels."""
