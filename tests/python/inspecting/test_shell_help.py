"""The completions in the real shells, on a terminal, and the man page in the real man."""

import os
import pty
import re
import select
import subprocess

import pytest
from support import PROGRAM, run

COMMANDS = re.findall(r"^  ([a-z]+) {2,}", run("--help").stdout, re.MULTILINE)

# What is typed before Tab, and what the line then is.
CASES = {
    "insp": "inspect ",
    "--ver": "--version ",
    "inspect --stat": "inspect --stats ",
    "inspect mod": "inspect model.pt ",
    "inspect --html mod": "inspect --html model.pt ",
    "inspect --root mod": "inspect --root mod",
    "inspect model.pt --limit ran": "inspect model.pt --limit rank=",
    "verify model.pt --fin": "verify model.pt --finite ",
    "verify model.pt two": r"verify model.pt two\ words.pt ",
    "convert a b --dtype bf": "convert a b --dtype bf16 ",
    "convert a b --dtype=bf": "convert a b --dtype=bf16 ",
    "convert a b --quantize Q8": "convert a b --quantize Q8_0 ",
    "convert a b --to gg": "convert a b --to gguf ",
    "convert a b --select x --sel": "convert a b --select x --select ",
    "diff a b --by v": "diff a b --by value ",
    "edit a -o mod": "edit a -o model.pt ",
    "completion z": "completion zsh ",
}

# Each makes Ctrl-T print the line between marks, and clear it.
BASH = r"""bind -x '"\C-t": printf "\n<%s>%s\n" "$READLINE_LINE" end; READLINE_LINE='"""
ZSH = r"""show() { printf '\n<%s>%s\n' "$BUFFER" end; BUFFER=; }; zle -N show; bindkey '^T' show"""
SHELLS = {
    "bash": ("bash --norc -i", f"source <({PROGRAM} completion bash); {BASH}"),
    "zsh from fpath": ("zsh -fi", f"fpath+=(~/functions); autoload compinit; compinit -uD; {ZSH}"),
    "zsh sourced": ("zsh -fi", f"autoload compinit; compinit -uD; . ~/functions/_*; {ZSH}"),
}


def answer(terminal, typed):
    os.write(terminal, f"{typed}\x14".encode())
    shown = ""
    while not (found := re.search(r"<([^<>\n]*)>end", shown)):
        assert select.select([terminal], [], [], 60)[0], shown
        shown += os.read(terminal, 4096).decode(errors="replace")
    return found[1]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(tmp_path, shell):
    command, setup = SHELLS[shell]
    (tmp_path / "model.pt").touch()
    (tmp_path / "two words.pt").touch()
    (tmp_path / "functions").mkdir()
    (tmp_path / "functions/_anyweights").write_text(run("completion", "zsh").stdout)
    terminal, its_end = pty.openpty()
    with subprocess.Popen(
        ["setsid", "--ctty", *command.split()],
        **dict.fromkeys(("stdin", "stdout", "stderr"), its_end),
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": tmp_path, "TERM": "xterm"},
    ) as process:
        try:
            answer(terminal, f"{setup}\n")
            lines = {typed: answer(terminal, f"anyweights {typed}\t") for typed in CASES}
        finally:
            process.kill()
            os.close(terminal)
            os.close(its_end)
    # After a flag that takes a value, zsh puts "=" where bash puts a space.
    lines = {typed: line.replace("--select=", "--select ") for typed, line in lines.items()}
    assert lines == {typed: f"anyweights {line}" for typed, line in CASES.items()}


def test_every_flag_of_the_help_is_in_the_man_page_and_both_completions():
    done = subprocess.run(
        ["man", "--warnings=w", "--local-file", "-"],
        input=run("manual").stdout,
        capture_output=True,
        text=True,
        env={"PATH": os.environ["PATH"], "MANWIDTH": "200", "LC_ALL": "C.UTF-8"},
        check=True,
    )
    assert done.stderr == ""
    sections = dict(re.findall(r"^   (\w+)\n(.*?)(?=^ {0,3}\w)", done.stdout, re.M | re.S))
    assert list(sections) == COMMANDS
    assert r"--rename '^module\.='" in sections["convert"]
    scripts = [run("completion", shell).stdout for shell in ("bash", "zsh")]
    for command in COMMANDS:
        flags = re.findall(r"^  (?:-\w,)?(--[\w-]+)", run(command, "--help").stdout, re.MULTILINE)
        assert "--help" in flags
        cases = [re.search(rf"^    {command}\)$.*?^      ;;", s, re.M | re.S)[0] for s in scripts]
        for text in (sections[command], *cases):
            assert set(flags) <= set(re.findall(r"--[\w-]+", text)), command
