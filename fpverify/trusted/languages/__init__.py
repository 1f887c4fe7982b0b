"""Regular languages: automata, regular expressions, and the classes of the paper."""
