"""Runs the `python` and `sh` blocks of each page, in order, in a folder that holds a simulated drive.

A block that begins `# name.py` or `# name.yaml` is written to that file instead.
`console` blocks hold commands that take minutes or set up a machine. Their files and options are checked instead.
"""

import re
import shlex
from pathlib import Path

import pytest

from imunet.cli.main import COMMANDS, main

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(block):
    lines = (shlex.split(line.removeprefix("$ "), comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("configs").symlink_to(ROOT / "configs")
    assert main(["simulate", "--hours", "0.2", "--minutes", "4", "--scenario", "town", "--out", "drives"]) == 0
    namespace = {}
    for language, block in blocks(page):
        if named := re.match(r"# (\w+\.(?:yaml|py))\n", block):
            Path(named[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(compile(block, str(page), "exec"), namespace)
        for program, *arguments in commands(block) if language == "sh" else []:
            assert program == "imunet"
            assert main(arguments) == 0


@each_page
def test_links_and_slow_commands_name_things_that_exist(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists()
    for path in re.findall(r"(?<![\w/.])(?:scripts|configs|exports)/[\w./-]*\w", text):
        assert (ROOT / path).exists() or "node_modules" in path
    for command in re.findall(r"^(?:\$ )?imunet (\w+) -", text, re.MULTILINE):
        assert command in COMMANDS
