"""The decoder as SMT-LIB floating-point terms. Only `session` imports z3."""
