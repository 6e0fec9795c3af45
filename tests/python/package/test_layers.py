import shutil

from support import ROOT

from scripts.check_layers import complaints


def test_the_check_of_layers_sees_an_include_of_a_lower_folder_and_a_new_folder(tmp_path):
    files = {
        "src/core/up.cpp": '#include "io/file.h"\n#include <vector>\n',
        "src/io/file.h": '#include "core/text.h"\n',
        "src/core/text.h": "",
        "src/io/round.cpp": '#include "../../cli/main.h"\n',
        "cli/main.h": '#include "io/file.h"\n',
        "src/misc/stray.h": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/architecture.md", tmp_path / "docs")
    blamed = [complaint.split()[0] for complaint in complaints(tmp_path)]
    assert blamed == ["src/core/up.cpp", "src/io/round.cpp", "src/misc/stray.h"]
