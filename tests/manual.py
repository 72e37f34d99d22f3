"""The README and docs/, as data. `python tests/manual.py PAGE` runs a page's examples in the current folder.

A page's `python` and `sh` blocks run in order, and its Python shares one namespace. An `sh` block may hold only
`tapegrad` commands, and `train` is cut to two small steps. A comment on the line before a block changes that:

    <!-- not run: REASON -->                 Python is still compiled, and `tapegrad` commands are still parsed
    <!-- only tapegrad is run: REASON -->    The block's other commands are passed over
    <!-- needs a GPU -->                     Without an adapter, the page's test is skipped
    <!-- file: NAME -->                      The block is saved under that name, and is not run

A block inside a comment runs unseen, to make what the next example takes for granted.
"""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import ModuleType

from markdown_it import MarkdownIt

from tapegrad._run.cli import main

ROOT = Path(__file__).parent.parent
_MARK = re.compile(r"<!-- (?:(not run|only tapegrad is run|file): (\S.*?)|(needs a GPU)) -->\s*", re.DOTALL)
_SHORT_RUN = ["--steps", "2", "--batch-size", "2", "--accumulate", "1"]
_SHORT_SAMPLE = ["--tokens", "8"]


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    mark: str | None = None
    detail: str | None = None

    def commands(self):
        """The words of each line of shell."""
        return [words for line in self.code.replace("\\\n", " ").splitlines() if (words := shlex.split(line, True))]

    def compiled(self, path):
        return compile("\n" * self.line + self.code, path, "exec")


def _tokens(text):
    return MarkdownIt().enable("table").parse(text)


def _blocks(text, offset=0):
    mark = None
    for token in _tokens(text):
        if token.type == "fence":
            how = (mark[1] or mark[3], mark[2]) if mark else ()
            yield Block(token.info.strip(), token.content, offset + token.map[0] + 1, *how)
        mark = _MARK.fullmatch(token.content) if token.type == "html_block" else None
        if token.type == "html_block" and token.content.startswith("<!--"):
            yield from _blocks(token.content.removeprefix("<!--"), offset + token.map[0])


@dataclass
class Page:
    path: Path

    @cached_property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @cached_property
    def blocks(self):
        return list(_blocks(self.text))

    def _spans(self, *kinds):
        return [span for token in _tokens(self.text) for span in token.children or () if span.type in kinds]

    def code_spans(self):
        return [span.content for span in self._spans("code_inline")]

    def links(self):
        return [span.attrs.get("href") or span.attrs["src"] for span in self._spans("link_open", "image")]

    def anchors(self):
        """GitHub's, for the headings."""
        tokens, found = _tokens(self.text), []
        for opening, heading in pairwise(tokens):
            if opening.type == "heading_open":
                title = "".join(span.content for span in heading.children).lower()
                found.append(re.sub(r"[^\w -]", "", title).replace(" ", "-"))
        return {f"{name}-{n}" if (n := found[:at].count(name)) else name for at, name in enumerate(found)}

    def blocks_to_run(self):
        runnable = [block for block in self.blocks if block.language in ("python", "sh") or block.mark == "file"]
        return [block for block in runnable if block.mark != "not run"]


PAGES = [Page(path) for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "CHANGELOG.md"]]


def _run_command(arguments):
    if arguments[0] == "run":
        # It takes over its process.
        return subprocess.run([sys.executable, "-m", "tapegrad", *arguments]).returncode
    return main(arguments + {"train": _SHORT_RUN, "sample": _SHORT_SAMPLE}.get(arguments[0], []))


def run(page):
    namespace = vars(sys.modules.setdefault("page", ModuleType("page")))
    for block in page.blocks_to_run():
        if block.mark == "file":
            Path(block.detail).write_text(block.code, encoding="utf-8")
        elif block.language == "python":
            exec(block.compiled(page.path), namespace)
        else:
            for program, *arguments in block.commands():
                if program == "tapegrad" and _run_command(arguments):
                    sys.exit(f"{page.path}:{block.line}: tapegrad {shlex.join(arguments)} failed")


if __name__ == "__main__":
    run(Page(Path(sys.argv[1])))
