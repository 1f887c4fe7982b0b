"""Self-contained HTML pages for a verdict, a sweep or a suite."""
