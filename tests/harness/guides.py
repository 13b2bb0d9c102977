"""Follows a guide under docs/guides/ as its reader would, block by block.

| Block | What is done with it |
|---|---|
| Any whose first line is `# NAME.EXT` | It is written to that file. |
| `yaml` whose first line is `# Merge into NAME.EXT` | Its fields are set in that file. |
| `sh` | It runs in a bash of its own, and must succeed. |
| `python` | It runs in this process. |
| `text` | The `sh` block before it must have printed its lines, in their order. |
| Any other | The test fails, unless it calls `skip` for the block. |

In a `text` block, `...` stands for anything within a line, such as a folder or a time, and any white space
for any other. Numbers must be the same, unless the test follows that part with `any_numbers`.
`pytest -rP` shows each command with all that it printed.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from tests.harness.commands import warm_start
from tests.harness.tools import ROOT
from vft.spec.resolved import overlay

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
_FILE = re.compile(r"# (Merge into )?([\w./-]+\.\w+)\n")
_NUMBER = r"-?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?"
_PRELUDE = 'vft() { python -m vft "$@"; }\n'  # Only a command that is started with -m gets a warm start.


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    shown: str = ""
    """The `text` blocks that follow it."""


def blocks(page, language):
    """A page's blocks of one language, in which each number of steps is a hundredth of the page's."""
    text = re.sub(r'(?i)(steps(=|"?: )\d)00', r"\1", (ROOT / "docs" / page).read_text())
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def read_blocks(markdown):
    found = []
    for _, language, indented in _BLOCK.findall(markdown):
        text = textwrap.dedent(indented)
        if language == "text" and not _FILE.match(text):
            assert found, f"no command comes before this output:\n{text}"
            command = found.pop()
            found.append(Block(command.language, command.text, command.shown + text))
        else:
            found.append(Block(language, text))
    return found


def first_missing_line(shown, printed, *, any_numbers=False):
    """The first line of a `text` block that was not printed in its turn, or None."""
    wildcards = {r"\.\.\.": ".*?", r"\s+": r"\s+"} | ({_NUMBER: _NUMBER} if any_numbers else {})
    position = 0
    for line in filter(None, map(str.strip, shown.splitlines())):
        pattern = "".join(
            next((to for token, to in wildcards.items() if re.fullmatch(token, part)), re.escape(part))
            for part in re.split(f"({'|'.join(wildcards)})", line)
        )
        if not (match := re.compile(rf"(?<!\S){pattern}(?!\S)").search(printed, position)):
            return line
        position = match.end()
    return None


class Guide:
    """Use it in a `with`, which fails if any block was neither followed nor skipped.

    `replacements` maps words of the guide to those that the test uses, in commands, files and output alike.
    Each must occur in the guide. `env` is added to this process's environment.
    """

    def __init__(self, page, folder, *, replacements=None, env=None):
        markdown = (ROOT / "docs/guides" / page).read_text()
        for words, replacement in (replacements or {}).items():
            assert words in markdown, f"{page} does not have {words!r}"
            markdown = markdown.replace(words, str(replacement))
        self.folder = folder
        self._blocks_left = read_blocks(markdown)
        self._outputs = []
        self._env = os.environ | warm_start(env)
        self._env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), self._env["PATH"]])

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        assert error_type or not self._blocks_left, f"this was not followed:\n{self._blocks_left[0].text}"

    def follow(self, *, until=None, any_numbers=False):
        """Follows the blocks before the next one that has the words `until`, or else all that are left."""
        while self._blocks_left and not (until and until in self._blocks_left[0].text):
            block = self._blocks_left.pop(0)
            printed = self._carry_out(block)
            self._outputs.append((block.text, printed))
            missing = first_missing_line(block.shown, printed, any_numbers=any_numbers)
            assert missing is None, f"{block.text}did not print\n{missing}\nbut\n{printed}"
        assert self._blocks_left or not until, f"no block that was left has {until!r}"

    def skip(self, words, *, because):
        """Passes over the next block, which must have these words."""
        print(f"Skipped, because {because}:\n{self._take(words).text}")

    @contextlib.contextmanager
    def running(self, words):
        """Starts the next block, a server whose command has these words, and gives what it has printed."""
        block, printed = self._take(words), ""
        with self._start(block, start_new_session=True) as process:
            try:
                while missing := first_missing_line(block.shown, printed, any_numbers=True):
                    line = process.stdout.readline()
                    assert line, f"{block.text}did not print\n{missing}\nbut\n{printed}"
                    printed += line
                print(f"$ {block.text}{printed}")
                yield printed
            finally:
                os.killpg(process.pid, signal.SIGTERM)

    def printed(self, words):
        """The output of the newest block that was followed and has these words."""
        return next(printed for text, printed in reversed(self._outputs) if words in text)

    def _take(self, words):
        block = self._blocks_left.pop(0)
        assert words in block.text, f"the next block does not have {words!r}:\n{block.text}"
        return block

    def _carry_out(self, block):
        if file := _FILE.match(block.text):
            is_addition, path = file[1], self.folder / file[2]
            if is_addition:
                yaml = YAML(typ="safe")
                yaml.dump(overlay(yaml.load(path), yaml.load(block.text)), path)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(block.text)
            return ""
        if block.language == "python":
            with contextlib.chdir(self.folder):
                exec(block.text, {})
            return ""
        with self._start(block) as process:
            printed, _ = process.communicate()
        print(f"$ {block.text}{printed}")
        assert process.returncode == 0, f"{block.text}exited with {process.returncode}:\n{printed}"
        return printed

    def _start(self, block, **options):
        assert block.language == "sh", f"this is neither a command nor a named file:\n{block.text}"
        return subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", _PRELUDE + block.text],
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
