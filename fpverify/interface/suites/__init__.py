"""Suites of claims in TOML, for keeping proofs running in CI."""
