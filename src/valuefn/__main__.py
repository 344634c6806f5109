"""``python -m valuefn`` is the ``valuefn`` command."""

from valuefn.cli import main

if __name__ == "__main__":
    main(prog_name="valuefn")
