"""The command's time from start to exit, beside Python's own start. Run from the project's root."""

import subprocess
import sys
import tempfile

from common import show, timed


def main():
    with tempfile.TemporaryDirectory() as folder:
        job = ["analyze", "data/meuse.csv", "log(zinc) ~ sqrt(dist)", "--coords", "x", "y"]
        commands = {
            "python -c pass": ["-c", "pass"],
            "spatialres --help": ["-m", "spatialres", "--help"],
            "the README's job": [
                "-m",
                "spatialres",
                *job,
                "--crs",
                "28992",
                "-o",
                f"{folder}/r.html",
            ],
        }
        rows = []
        for name, arguments in commands.items():

            def run(arguments=arguments):
                subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

            run()
            rows.append([name, f"{timed(run)[0]:.2f} s"])
    show("Once compiled", rows, ["command", "time"])


if __name__ == "__main__":
    main()
