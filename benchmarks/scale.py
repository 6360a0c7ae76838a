"""Time and peak memory of `rhotl train`, in a new process, on growing parts of `shopping`.

python benchmarks/scale.py [--fractions 0.1 1] [-- flags of rhotl train]
"""

import argparse
import json
import pathlib
import tempfile

from shopping import load_reviews
from timing import measure_command


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fractions", nargs="+", type=float, default=[0.1, 1.0])
    parser.add_argument("train_flags", nargs="*")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        table, model = (pathlib.Path(directory, name) for name in ("in.csv", "model"))
        for fraction in flags.fractions:
            subset = load_reviews().sample(frac=fraction, random_state=0)
            subset.to_csv(table, index=False)
            seconds, gigabytes = measure_command(
                "train", f"--data={table}", f"--output={model}", "--overwrite", *flags.train_flags
            )
            metrics = json.loads((model / "metrics.json").read_text())
            epochs, accuracy = len(metrics["history"]), metrics["validation"]["accuracy"]
            print(
                f"{len(subset):,} rows: {seconds:.0f} s, {gigabytes:.2f} GB; "
                f"{epochs} epochs, validation accuracy {accuracy:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
