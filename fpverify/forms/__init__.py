"""Models, claims and verdicts as sentences, JSON and files."""
