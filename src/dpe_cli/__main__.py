"""The entry point of `python -m dpe_cli`."""

from dpe_cli.cli.main import main

if __name__ == "__main__":
    main()
