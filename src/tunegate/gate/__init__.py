"""The label gate: who may run what on a pull request, and how the result comes back."""
