"""The program's entry. It imports nothing before it can catch Ctrl-C."""

import sys


def main() -> None:
    try:
        from fpverify.interface import cli

        cli.main()
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
