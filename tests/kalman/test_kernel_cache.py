"""numba's cache on disk must not outlive the helpers that a kernel was built from."""

import runpy
import shutil

import pytest

from imunet.ops.cpu import runtime

KERNEL = """
def answer():
    return ANSWER
"""


@pytest.mark.parametrize(
    ("edited", "stale"), [("vectors.py", True), ("family/matrix.py", True), ("other/matrix.py", False)]
)
def test_an_edit_to_a_helper_compiles_its_kernels_again(tmp_path, edited, stale):
    for folder in "family", "other":
        (tmp_path / folder).mkdir()
    shutil.copy(runtime.__file__, tmp_path)
    (tmp_path / "family/body.py").write_text(KERNEL)

    def run(answer):
        """As a new process would. The constant is compiled in, as a helper's code is."""
        body = runpy.run_path(str(tmp_path / "family/body.py"), {"ANSWER": answer}, run_name="__main__")["answer"]
        return runpy.run_path(str(tmp_path / "runtime.py"))["kernel"](body)()

    (tmp_path / edited).write_text("# before")
    assert run(1) == 1
    (tmp_path / edited).write_text("# after")
    assert run(2) == (2 if stale else 1)
