"""The decoder as SMT-LIB floating-point terms. Only `solver` imports z3."""
