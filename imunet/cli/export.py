"""`imunet export`: a model as one ONNX file."""

import argparse
from pathlib import Path

from imunet.cli.severity import add_aggressive_option


def run(command: str, argv: list[str]) -> int:
    parser = argparse.ArgumentParser(f"imunet {command}", description="Write a model as one ONNX file, and check it.")
    parser.add_argument("--model", type=Path, metavar="FILE", help="a .safetensors model, in place of the shipped one")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument(
        "--offline", action="store_true", help="the model for whole trips, in place of the streaming one"
    )
    parser.add_argument("--vectors", type=Path, metavar="DIR", help="where the test vectors go (default: FILE.vectors)")
    add_aggressive_option(parser)
    args = parser.parse_args(argv)

    from imunet.export.vectors import write_vectors
    from imunet.export.writer import export_model
    from imunet.models.files import read_model

    model = read_model(args.model)
    print("Exporting and checking the model, which can take a few minutes.", flush=True)
    difference = export_model(model, args.out, args.aggressive, args.offline)
    print(f"Wrote {args.out}, {args.out.stat().st_size / 1e3:.0f} kB. It matches torch to {difference:.0e}.")
    vectors = args.vectors or args.out.with_suffix(".vectors")
    write_vectors(args.out, vectors)
    print(f"Its test vectors are in {vectors}.")
    return 0
