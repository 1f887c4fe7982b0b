"""Everything that a wrong verdict could come from. It imports nothing that searches; docs/trust.md lists it."""
