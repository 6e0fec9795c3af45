import shutil

import pytest
from support import ROOT

from scripts.check_layers import complaints

HEADERS = ["src/io/file.h", "src/core/text.h", "cli/main.h", "include/anyweights/text.h"]
HEADERS += ["src/formats/gguf/gguf.h", "src/formats/onnx/onnx.h", "src/formats/common/patch.h"]


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("src/io/fine.cpp", '#include "core/text.h"\n#include <vector>', None),
        ("src/core/up.cpp", '#include "io/file.h"', "not above it"),
        ("src/io/round.cpp", '#include "../../cli/main.h"', "not above it"),
        ("src/misc/stray.h", "", "no folder of the table"),
        ("cli/fine.cpp", '#include "anyweights/text.h"\n#include "main.h"', None),
        ("cli/deep.cpp", '#include "core/text.h"', "not public"),
        ("src/report/deep.cpp", '#include "io/file.h"', "not public"),
        ("src/jobs/fine.cpp", '#include "formats/common/patch.h"', None),
        ("src/jobs/private.cpp", '#include "formats/gguf/gguf.h"', "private to a format"),
        ("src/llm/fine.cpp", '#include "formats/gguf/gguf.h"\nformat == "gguf"', None),
        ("src/llm/private.cpp", '#include "formats/onnx/onnx.h"', "private to a format"),
        ("src/model/name.cpp", 'if (model.format == "onnx") {}', "by its name"),
        ("src/jobs/layout.cpp", 'model.layout.ends_with("big-endian")', "parses text"),
        ("src/check/note.cpp", "note.starts_with(kIgnored)", "parses text"),
        ("src/formats/onnx/hides.cpp", "constexpr int kName = 2;", "schema.h"),
    ],
)
def test_the_check_of_layers(tmp_path, name, text, complaint):
    files = dict.fromkeys(HEADERS, "") | {"src/formats/onnx/schema.h": "kName = 1", name: text}
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(content)
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/architecture.md", tmp_path / "docs")
    found = complaints(tmp_path)
    assert [line.startswith(name) and complaint in line for line in found] == [True] * bool(
        complaint
    )
