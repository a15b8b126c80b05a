"""Where configs are, and their text. Nothing here imports Lightning."""

from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader

import imunet
from imunet.errors import InputError
from imunet.io.decoding import decode_text

FOLDER = "configs"


def shipped_configs() -> dict[str, Path]:
    """By name. A wheel has them inside the package, and a clone beside it."""
    package = Path(imunet.__path__[0])
    folder = package / FOLDER if (package / FOLDER).is_dir() else package.parent / FOLDER
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def find_config(given: str | Path) -> Path:
    """The file at a path, or else the shipped config called `NAME`.

    Where there is no folder `configs`, `configs/NAME.yaml` means the shipped one too, as it does in a clone.
    """
    path, shipped = Path(given).expanduser(), shipped_configs()
    if path.exists() and not path.is_dir():
        return path
    as_in_a_clone = path == Path(FOLDER, f"{path.stem}.yaml") and not path.parent.exists()
    if path.stem in shipped and (str(given) == path.stem or as_in_a_clone):
        return shipped[path.stem]
    raise InputError(f"{given}: no such config; give a file, or one of {', '.join(shipped)}")


def config_text(path: str | Path) -> str:
    """A config's text, which is a YAML mapping that gives no setting twice."""
    text = decode_text(find_config(path).read_bytes())
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise _not_yaml(path, error) from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: a config is a mapping of settings")
    _refuse_repeats(path, root, set())
    return text


def read_yaml(path: str | Path) -> dict[str, Any]:
    """The mapping in a config, given by path or by name."""
    try:
        return get_loader("yaml")(config_text(path))
    except yaml.YAMLError as error:
        raise _not_yaml(path, error) from error


def _not_yaml(path: str | Path, error: Exception) -> InputError:
    return InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}")


def _refuse_repeats(path: str | Path, node: yaml.Node, visited: set[int]) -> None:
    """YAML would keep the last of two equal keys, and drop the first without a word."""
    if id(node) in visited or isinstance(node, yaml.ScalarNode):
        return
    visited.add(id(node))
    children = node.value
    if isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines and name != "<<":
                raise InputError(f"{path}: `{name}` is given twice, on lines {lines[name]} and {line}; join the two")
            lines[name] = line
        children = [value for _, value in node.value]
    for child in children:
        _refuse_repeats(path, child, visited)
