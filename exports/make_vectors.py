"""Writes the shipped files' test vectors again, and joiner.js. `scripts/build-exports` runs it."""

import base64
from pathlib import Path

from imunet.export.joiner import joiner_graph
from imunet.export.vectors import write_vectors

HERE = Path(__file__).parent

if __name__ == "__main__":
    write_vectors(HERE / "imunet.onnx", HERE / "vectors")
    write_vectors(HERE / "imunet-offline.onnx", HERE / "offline-vectors")
    encoded = base64.b64encode(joiner_graph().SerializeToString()).decode()
    # As a module, since that is the one thing that browsers, Node and every bundler load alike.
    (HERE / "joiner.js").write_text(
        f'// An ONNX graph, written by scripts/build-exports.\nexport default "{encoded}";\n'
    )
