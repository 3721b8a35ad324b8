"""The command line. Each command is a module with `main(arguments)`; `serve` is the default."""

import sys
from collections.abc import Sequence

from cli import serve
from cli.options import UsageError
from engines import EngineError

COMMANDS = {"serve": serve.main}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = words.pop(0) if words and words[0] in COMMANDS else "serve"
    try:
        COMMANDS[command](words)
    except (UsageError, EngineError) as error:
        print(f"terrarium: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
