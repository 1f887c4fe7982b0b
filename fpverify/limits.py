"""Input sizes past which a request is refused. docs/commands.md lists them."""

FILE_BYTES = 256 * 2**20
NESTING = 64
WORD_LENGTH = 10**18
SIMULATED_POSITIONS = 2**23
STEPS = 10**6
REGEX_LENGTH = 100_000
AUTOMATON_STATES = 100_000

DEFAULT_TIMEOUT = 60.0
DEFAULT_MEMORY = 4 * 2**30
