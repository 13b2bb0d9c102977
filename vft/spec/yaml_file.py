"""Reads YAML as kubectl would, within limits, and without ever quoting a Secret that shares the file."""

import io
import re
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from vft.common.errors import UserError

MAX_BYTES = 1 << 20
MAX_DEPTH = 64
MAX_VALUES = 50_000

_TRUTHS = dict.fromkeys(("y", "yes", "on"), True) | dict.fromkeys(("n", "no", "off"), False)
_WORD_OR_STRUCTURE = re.compile(r"""[-+]?\.?\w[\w.+-]*|["'[{].*""", re.DOTALL)
_QUOTED_CONTENT = re.compile(r" with value .*| '(?!<)[^']{3,}'", re.DOTALL)


class YesOrNo(str):
    """A bare word that kubectl, which reads YAML 1.1, takes for a boolean."""

    @property
    def truth(self) -> bool:
        return _TRUTHS[self.lower()]


class _Constructor(SafeConstructor):
    def text(self, node: nodes.ScalarNode) -> str:
        if node.style is None and node.value.lower() in _TRUTHS:
            return YesOrNo(node.value)
        # JSON escapes an emoji as two halves.
        return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16"))


_Constructor.add_constructor("tag:yaml.org,2002:str", _Constructor.text)


def documents_of_kind(path: Path, kind: str) -> list[dict[Any, Any]]:
    documents = _documents(path, lambda node: _may_be(node, kind), "a job file")
    return [document for document in documents if isinstance(document, dict) and document.get("kind") == kind]


def all_documents(path: Path) -> list[Any]:
    return _documents(path, lambda node: True, "a file of settings")


def _documents(path: Path, is_wanted: Callable[[nodes.Node], bool], expected: str) -> list[Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than 1 MiB, so it is not {expected}")
        content = path.read_bytes()
        _check_limits(content, path)
        yaml = _reader()
        wanted = [node for node in yaml.compose_all(content) if is_wanted(node)]
        return [yaml.constructor.construct_document(node) for node in wanted]
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except MarkedYAMLError as error:
        problem = _QUOTED_CONTENT.sub("", error.problem or "")
        line = error.problem_mark.line + 1
        raise UserError(f"{path}, line {line}: {problem}{_no_break_space_hint(content, line)}") from error
    except (YAMLError, ValueError) as error:
        raise UserError(f"{path} is not YAML in UTF-8: {' '.join(str(error).split())}") from error


def _no_break_space_hint(content: bytes, line: int) -> str:
    """Text from a web page may have one in place of a space, and the parser fails up to a line later."""
    for number, text in enumerate(content.split(b"\n")[:line], start=1):
        if number >= line - 1 and "\N{NO-BREAK SPACE}".encode() in text:
            return f"; line {number} has a no-break space, which YAML does not take for a space"
    return ""


def value_of(text: str) -> Any:
    """One value from a command line. Text is taken as it is, so that a # or a colon in it stays."""
    if not _WORD_OR_STRUCTURE.fullmatch(text):
        return text
    try:
        _check_limits(text.encode(), "the value")
        value = _reader().load(text)
    except (YAMLError, ValueError) as error:
        raise UserError(f"{text!r} is not a YAML value; put text that starts so in double quotes") from error
    return text if isinstance(value, date) else value


def to_yaml(document: Any) -> str:
    """All text is quoted, since kubectl would take `no` for false, and `1:30` for 90."""

    def quoted(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                quoted(key) if key.lower() in _TRUTHS else str(key): quoted(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return list(map(quoted, value))
        return DoubleQuotedScalarString(value) if isinstance(value, str) else value

    yaml = YAML()
    yaml.explicit_start = True
    yaml.width = MAX_BYTES
    yaml.dump(quoted(document), text := io.StringIO())
    return text.getvalue()


def _reader() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


def _may_be(node: nodes.Node, kind: str) -> bool:
    if not isinstance(node, nodes.MappingNode):
        return False
    named = [value.value for key, value in node.value if key.value == "kind"]
    return not named or kind in named


def _check_limits(content: bytes, path: Path | str) -> None:
    """Refuses a file that is too deep or too large.

    An alias counts as all that it stands for: thirty merge keys in a chain can stand for billions.
    """
    count = 0
    opened: list[tuple[str | None, int]] = []  # Each collection's anchor, and the count at its start.
    deepest = [0]  # For each of those, and for the file.
    anchors: dict[str | None, tuple[int, int]] = {}  # Each one's count and height.
    for event in YAML(typ="safe", pure=True).parse(content):
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            deepest.append(len(opened))
            anchors.pop(event.anchor, None)
            count += 1
        elif isinstance(event, events.CollectionEndEvent):
            (anchor, start) = opened.pop()
            depth = deepest.pop()
            anchors[anchor] = count - start, depth - len(opened)
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in anchors:
                problem = "has an alias to nothing before it; quote text that starts with *"
                raise UserError(f"{path}, line {event.start_mark.line + 1} {problem}")
            size, height = anchors[event.anchor]
            deepest[-1] = max(deepest[-1], len(opened) + height)
            count += size
        elif isinstance(event, events.ScalarEvent):
            anchors[event.anchor] = 1, 0
            count += 1
        if deepest[-1] > MAX_DEPTH:
            raise UserError(f"{path} is nested more than {MAX_DEPTH} deep, aliases and merge keys included")
        if count > MAX_VALUES:
            raise UserError(f"{path} has more than {MAX_VALUES:,} values, aliases and merge keys included")
