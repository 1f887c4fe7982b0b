"""What people and programs call: the functions, the command line, suites, sweeps, imports and pictures."""
