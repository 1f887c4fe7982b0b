"""Pictures of sums, margins, sweeps and automata. Only `charts` and `drawing` import matplotlib."""
