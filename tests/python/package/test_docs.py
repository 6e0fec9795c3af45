"""The Python examples of the docs run as they stand, in order, beside the example checkpoint."""

import re
import shutil

import pytest
from support import ROOT, python


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/inspecting.md"])
def test_examples_run(tmp_path, page):
    examples = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert examples
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples/checkpoint.pt", tmp_path / "examples")
    python("\n".join(examples), cwd=tmp_path)
