"""What llama.cpp makes of one model: its own quantized files, and the KL divergence of any."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from bench.divergence import CONTEXT, texts
from bench.llama import PROGRAMS, QUANTIZE, THREADS, output_of
from bench.measure import PROGRAM, Command, wall_seconds

CALIBRATION_CHUNKS = 8
TEST_CHUNKS = 5


@dataclass
class Result:
    size: int
    divergence: float
    error: float
    seconds: float


class Judge:
    """Works in a folder of its own. What is there already is not made again."""

    def __init__(self, name: str, folder: Path) -> None:
        patterns = ["*.json", "*.txt", "model.safetensors"]
        self.source = Path(snapshot_download(name, allow_patterns=patterns))
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.calibration, self._test = folder / "calibration.txt", folder / "test.txt"
        for path, text in zip((self.calibration, self._test), texts(), strict=True):
            path.write_text(text)
        self.whole = self._made("whole.gguf", [PROGRAM, "convert", "--dtype", "f32", self.source])

    def _made(self, name: str, command: Command) -> Path:
        if not (path := self.folder / name).exists():
            output_of(*command, path)
        return path

    def _run(self, program: str, model: Path, *flags: str | Path) -> Command:
        return [PROGRAMS / "bin" / program, "-t", THREADS, "-c", str(CONTEXT), "-m", model, *flags]

    def importance(self) -> Path:
        flags = ["-f", str(self.calibration), "--chunks", str(CALIBRATION_CHUNKS), "--no-ppl", "-o"]
        return self._made("imatrix.gguf", self._run("llama-imatrix", self.whole, *flags))

    def divergence(self, model: Path) -> tuple[float, float]:
        """The mean, and its standard error."""
        flags = ["-f", str(self._test), "--chunks", str(TEST_CHUNKS), "--kl-divergence-base"]
        logits = self._made("logits", self._run("llama-perplexity", self.whole, *flags))
        log = output_of(
            *self._run("llama-perplexity", model, "--kl-divergence-base", logits, "--kl-divergence")
        )
        mean, error = re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", log)[0]
        return float(mean), float(error)

    def _result(self, out: Path, command: Command) -> Result:
        out.unlink(missing_ok=True)
        seconds = wall_seconds(command)
        result = Result(out.stat().st_size, *self.divergence(out), seconds)
        out.unlink()
        return result

    def theirs(self, mix: str) -> Result:
        kept, out = self.folder / f"{mix}.json", self.folder / "theirs.gguf"
        if not kept.exists():
            command: Command = [QUANTIZE, "--imatrix", self.importance(), self.whole, out, mix]
            kept.write_text(json.dumps(vars(self._result(out, [*command, THREADS]))))
        return Result(**json.loads(kept.read_text()))

    def ours(self, *flags: str | Path) -> Result:
        out = self.folder / "ours.gguf"
        return self._result(out, [PROGRAM, "convert", self.source, out, *flags])
