"""`python -m tbmux` is the `tbmux` command."""

from tbmux._cli.main import main

if __name__ == "__main__":
    main(prog_name="tbmux")
