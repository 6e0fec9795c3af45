"""Makes docs/report.png from a public model: `.venv/bin/python -m scripts.make_picture`."""

import io
import subprocess
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from PIL import Image

from bench.browser import Browser
from bench.measure import PROGRAM, ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTH = 1240
ZOOM = 1.5


def picture_of(browser: Browser, page: Path, last: str, margin: int, dark: bool) -> Image.Image:
    """The page, from its top to a little below the element `last`."""
    browser.open(page, dark=dark, size=(WIDTH, 1200), zoom=ZOOM)
    bottom = browser.evaluate(f"document.querySelector({last!r}).getBoundingClientRect().bottom")
    whole = Image.open(io.BytesIO(browser.screenshot())).convert("RGB")
    return whole.crop((0, 0, whole.width, round((bottom + margin) * ZOOM)))


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Browser() as browser:
        folder, model, quantized = Path(name), Path(MODEL).name, "Q4_K_M.gguf"
        files = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
        (folder / model).symlink_to(files)
        for command, status in [
            (["inspect", model, "--html", "model.html"], 0),
            (["convert", model, quantized, "--quantize", "Q4_K_M"], 0),
            (["diff", model, quantized, "--html", "diff.html"], 1),
        ]:
            done = subprocess.run([PROGRAM, *command], cwd=folder, capture_output=True, check=False)
            assert done.returncode == status, done.stderr
        upper = picture_of(browser, folder / "model.html", "tbody tr:nth-child(5)", 0, dark=False)
        lower = picture_of(browser, folder / "diff.html", "#by-layer", 13, dark=True)

    both = Image.new("RGB", (upper.width, upper.height + lower.height))
    both.paste(upper)
    both.paste(lower, (0, upper.height))
    both.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(
        ROOT / "docs/report.png", optimize=True
    )


if __name__ == "__main__":
    main()
