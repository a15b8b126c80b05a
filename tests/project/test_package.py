import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Each part may import only from parts on earlier lines, and from those on its own line.
LAYERS = [
    {"errors", "registry", "runs", "vocabulary"},
    {"io", "definitions"},
    {"simulate", "ops", "scoring"},
    {"functional"},
    {"nn"},
    {"models", "report"},
    {"export"},
    {"recognition", "stream", "batch", "trip_loop", "labelling"},
    {"train"},
    {"compare"},
    {"cli", "__init__", "__main__"},
]


def layer(part):
    return next(index for index, parts in enumerate(LAYERS) if part in parts)


def test_imports_point_one_way():
    for file in (ROOT / "imunet").rglob("*.py"):
        own = file.relative_to(ROOT / "imunet").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("imunet."):
                assert layer(node.module.split(".")[1]) <= layer(own), f"{file} imports {node.module}"


def test_a_built_wheel_recognises_a_drive_away_from_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    script = (
        "import imunet; from imunet.cli.main import main; assert 'site' in imunet.__file__.split('/')[-3];"
        "main('simulate --hours 0.1 --scenario town --out .'.split());"
        "main('recognize drive_000.csv --out out --report'.split()); imunet.Stream().finish()"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert "_turn" in (tmp_path / "out/drive_000/events.csv").read_text()
    assert list((tmp_path / "out/drive_000").glob("*.html"))
