"""Start the command line, for `python -m nncli`."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="nncli")
