"""The pages of `inspect --html` and `diff --html`, in headless Chromium."""

import json
import math
import os
import struct

import anyweights
import pytest
import safetensors.torch
import torch
from support import ROOT, failure, run, saved

from bench.browser import Browser


@pytest.fixture(scope="module")
def shared_browser():
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    yield shared_browser
    assert_quiet(shared_browser)


def assert_quiet(browser):
    """The page threw nothing, broke no rule of its policy, and fetched only itself."""
    assert browser.reported("Runtime.exceptionThrown") == []
    assert browser.reported("Log.entryAdded") == []
    assert len(browser.reported("Network.requestWillBeSent")) <= 1


def show(browser, folder, *command, status=0, **options):
    assert_quiet(browser)
    run(*command, "--html", folder / "page.html", status=status)
    browser.open(folder / "page.html", **options)


def texts(browser, selector):
    return browser.evaluate(f"[...document.querySelectorAll({selector!r})].map(n => n.textContent)")


def column(browser, number=1):
    return texts(browser, f"td:nth-child({number})")


def facts(browser):
    return dict(zip(texts(browser, "#facts dt"), texts(browser, "#facts dt + dd"), strict=True))


def tooltip_at(browser, selector, x, y):
    browser.point(selector, x, y)
    return texts(browser, "#tooltip:not([hidden]) div")


def layers():
    state = {"embed.weight": torch.randn(1000, 36)}
    for i in range(12):
        state[f"layers.{i}.up.weight"] = torch.randn(50, 20) * (1 + i)
    return state


def test_table_sorts_and_filters(browser, tmp_path):
    state = layers()
    state["layers.3.up.weight"][0, 0] = math.nan
    show(browser, tmp_path, "inspect", saved(tmp_path, state))
    assert facts(browser) == {
        "Format": "pytorch",
        "Parameters": "48.0K",
        "Size": "192 kB",
        "Values": "NaN or infinity",
        "Scan": "Data only",
    }
    assert column(browser) == list(state)
    assert float(column(browser, 6)[0]) == float(f"{state['embed.weight'].max():.3g}")

    browser.point("th:nth-child(8)", click=True)
    assert column(browser)[:2] == ["layers.11.up.weight", "layers.10.up.weight"]
    browser.point("th:nth-child(1)", click=True)
    assert column(browser) == list(state)
    browser.point("th:nth-child(1)", click=True)
    browser.fill("#filter", "LAYERS.1*up f32")
    assert column(browser) == [f"layers.{i}.up.weight" for i in (11, 10, 1)]
    assert texts(browser, "#shown") == ["3 of 13"]
    browser.fill("#filter", "")
    browser.point("#only", click=True)
    assert column(browser) == ["layers.3.up.weight"]


def test_a_row_opens_its_histogram(browser, tmp_path):
    show(browser, tmp_path, "inspect", saved(tmp_path, {"w": torch.tensor([4, 4, 4, 5])}))
    browser.point("tbody tr", click=True)
    assert "from 4 to 5 · mean 4.25" in texts(browser, "#detail-text")[0]
    assert tooltip_at(browser, "#histogram", 0.25, 0.5) == ["3 values", "4 ≤ x < 5"]
    assert tooltip_at(browser, "#histogram", 0.75, 0.5) == ["1 value", "5 ≤ x < 6"]


def test_treemap_gives_each_tensor_its_share_and_zooms(browser, tmp_path):
    show(browser, tmp_path, "inspect", saved(tmp_path, layers()))
    assert tooltip_at(browser, "#treemap", 0.74, 0.5) == (
        ["embed.weight", "F32 [1000, 36]", "144 kB, 75% of the model"]
    )
    assert tooltip_at(browser, "#treemap", 0.76, 0.2)[0] == "layers.0.up.weight"
    browser.point("#treemap", 0.9, 0.5, click=True)
    assert texts(browser, "#trail button") == ["all", "layers"]
    assert len(column(browser)) == 12
    browser.point("#trail button", click=True)
    assert len(column(browser)) == 13


def test_diff_shows_how_far_a_fine_tune_reached(browser, tmp_path):
    state = layers()
    tuned = {**state, "layers.10.up.weight": state["layers.10.up.weight"] * 1.25}
    tuned["layers.11.up.weight"] = torch.ones(3)
    tuned["head.weight"] = torch.ones(3)
    show(
        browser, tmp_path, "diff", saved(tmp_path, state), saved(tmp_path, tuned, "b.pt"), status=1
    )
    assert facts(browser)["Tensors that differ"] == "2 of 13"
    assert facts(browser)["Largest relative error"] == "25%"

    # The row of the role "up", in the last three of 13 columns.
    cells = [tooltip_at(browser, "#layers", x, 0.91) for x in (0.84, 0.9, 0.97)]
    assert [(lines[0], lines[-1]) for lines in cells] == [
        ("layers.9.up.weight", "equal"),
        ("layers.10.up.weight", "1.00K differ"),
        ("layers.11.up.weight", "shapes differ"),
    ]
    browser.point("#only", click=True)
    assert column(browser, 8) == ["1.00K differ", "shapes differ", "only in the second"]


@pytest.mark.parametrize("dark", [False, True])
def test_light_and_dark(browser, tmp_path, dark):
    def is_dark():
        colour = browser.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    show(browser, tmp_path, "inspect", saved(tmp_path, layers()), dark=dark)
    assert is_dark() == dark
    browser.point("#theme", click=True)
    assert is_dark() != dark


MARKUP = [
    "</script><script>document.title = 'taken'</script>",
    "<!--<script>",
    "<img src=missing onerror=\"document.title = 'taken'\">",
    "{script} ${name} &amp; \"'\\",
    "__proto__",
    "constructor.1.toString",
    "",
]


@pytest.mark.parametrize("command", ["inspect", "diff"])
def test_names_stay_text(browser, tmp_path, command):
    names = [*MARKUP, "a\u202eb\x1b"]
    path = tmp_path / "<b>.safetensors"
    state = {name: torch.randn(4) for name in names}
    safetensors.torch.save_file(state, path, {name: name for name in MARKUP})
    show(browser, tmp_path, command, *[path] * (1 + (command == "diff")))
    assert sorted(column(browser)) == sorted([*MARKUP, r"a\u202eb\x1b"])
    assert str(path) in browser.evaluate("document.title")
    assert browser.evaluate("document.querySelectorAll('script, img, b').length") == 2
    if command == "inspect":
        assert sorted(texts(browser, "#metadata dd")) == sorted(MARKUP)


def test_the_policy_would_stop_markup_anyway(browser, tmp_path):
    page = tmp_path / "page.html"
    run("inspect", saved(tmp_path, layers()), "--html", page)
    page.write_text(page.read_text().replace("<main>", "<main><script>window.ran = true</script>"))
    browser.open(page)
    assert browser.evaluate("window.ran") is None
    assert "Content Security Policy" in browser.reported("Log.entryAdded")[0]["entry"]["text"]
    browser.events.clear()


class Risky:
    def __reduce__(self):
        return os.getcwd, ()


def test_scan_findings_and_a_page_from_headers_alone(browser, tmp_path):
    path = saved(tmp_path, {"w": torch.ones(3), "x": Risky()})
    show(browser, tmp_path, "inspect", path, "--no-stats")
    assert (facts(browser)["Scan"], facts(browser)["Values"]) == ("Would run code", "Not read")
    assert "posix.getcwd" in texts(browser, "#scans dt")
    assert texts(browser, "th") == ["name", "dtype", "shape", "size"]


def test_models_with_little_in_them(browser, tmp_path):
    for state in ({}, {"empty": torch.ones(0), "nan": torch.tensor(math.nan)}):
        path = saved(tmp_path, state)
        for command in (["inspect", path], ["diff", path, path]):
            show(browser, tmp_path, *command)
            assert column(browser) == list(state)


def test_a_hundred_thousand_tensors(browser, tmp_path):
    names = [f"layers.{i // 500}.experts.{i % 500}.weight" for i in range(100_000)]
    entries = {
        name: {"dtype": "F32", "shape": [1], "data_offsets": [4 * i, 4 * i + 4]}
        for i, name in enumerate(names)
    }
    header = json.dumps(entries).encode()
    for file, values in {"a": torch.arange(1e5), "b": torch.ones(100_000)}.items():
        content = struct.pack("<Q", len(header)) + header + values.numpy().tobytes()
        (tmp_path / file).write_bytes(content)

    show(browser, tmp_path, "inspect", tmp_path / "a")
    assert browser.evaluate("document.querySelectorAll('*').length") < 1000
    browser.act("document.getElementById('table').scrollTop = 1e9")
    assert column(browser)[-1] == names[-1]
    browser.point("th:nth-child(6)", click=True)
    assert column(browser)[:2] == [names[-1], names[-2]]

    show(browser, tmp_path, "diff", tmp_path / "a", tmp_path / "b", status=1)
    assert facts(browser)["Tensors that differ"] == "99,999 of 100,000"
    browser.fill("#filter", "equal")
    assert column(browser) == [names[1]]


def test_only_an_earlier_report_is_replaced_unasked(tmp_path):
    path, other = saved(tmp_path, layers()), saved(tmp_path, {}, "other.pt")
    before = other.read_bytes()
    assert "already exists" in failure("inspect", path, "--html", other)
    with pytest.raises(FileExistsError):
        anyweights.diff(path, path, html=other)
    assert other.read_bytes() == before
    run("inspect", path, "--html", other, "--force")
    run("diff", path, path, "--html", other)
    assert run("diff", path, path, "--html", "/dev/stdout").stdout == other.read_text()


def test_python_writes_the_same_pages(tmp_path):
    path, ours, theirs = ROOT / "examples/checkpoint.pt", tmp_path / "a.html", tmp_path / "b.html"
    anyweights.report(path, ours, root="model")
    run("inspect", path, "--html", theirs, "--root", "model")
    assert ours.read_bytes() == theirs.read_bytes()
    assert anyweights.diff(path, path, html=ours).same
    run("diff", path, path, "--html", theirs)
    assert ours.read_bytes() == theirs.read_bytes()
