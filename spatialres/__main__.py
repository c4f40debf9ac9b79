"""`python -m spatialres` is the command."""

from spatialres.cli import main

if __name__ == "__main__":
    main(prog_name="spatialres")
