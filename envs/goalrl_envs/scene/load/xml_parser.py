"""This parser reads XML as MuJoCo does, which accepts files that a standard parser refuses."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from goalrl_envs.scene.load.limits import check_limits
from goalrl_envs.scene.settings import SceneError

_NAME = r"[\w:.\-\x80-\U0010ffff]++"
_ATTRIBUTE = re.compile(rf"""\s*+({_NAME})\s*+=\s*+("[^"]*+"|'[^']*+')""", re.ASCII)
_TOKEN = re.compile(
    r"(?:[^<]++|<!--.*?-->|<\?.*?\?>|<!(?!--|\[CDATA\[)[^>]*+>)++"
    r"|(?P<data><!\[CDATA\[.*?\]\]>)"
    rf"|<\s*+(?P<closes>/)?(?P<tag>{_NAME})"
    rf"""(?P<attributes>(?:\s*+{_NAME}\s*+=\s*+(?:"[^"]*+"|'[^']*+')){{0,64}}+)"""
    r"\s*+(?P<empty>/)?>",
    re.ASCII | re.DOTALL,
)


@dataclass(eq=False)
class Element:
    """This is an XML element. Its attributes' values are kept as written, with their quotes."""

    tag: str
    line: int
    attributes: dict[str, str]
    children: list["Element"] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    """These are the element's CDATA sections."""

    def get(self, key: str) -> str:
        """Return an attribute's value, or the empty string."""
        return html.unescape(self.attributes.get(key, "")[1:-1])

    def set(self, key: str, value: str) -> None:
        """Set an attribute to a value, which is escaped and quoted."""
        self.attributes[key] = f'"{html.escape(value)}"'

    def find_all(self, tag: str) -> list["Element"]:
        """Return the children with this tag."""
        return [child for child in self.children if child.tag == tag]

    def find(self, tag: str) -> "Element":
        """Return the first child with this tag, or an empty element if there is none."""
        return next(iter(self.find_all(tag)), Element(tag, self.line, {}))

    def walk(self) -> Iterator["Element"]:
        """Yield the element and all within it, in the file's order."""
        stack = [self]
        while stack:
            yield (element := stack.pop())
            stack += reversed(element.children)


def parse(content: bytes, file: Path) -> Element:
    """Return the root element. Bytes that are not UTF-8, as in a comment, are kept as they are."""
    if b"\0" in content[:4]:
        raise encoding_error(file)
    if not content.strip():
        raise SceneError(f"MuJoCo cannot load {file}: the file is empty.")
    text = content.decode("utf-8", "surrogateescape")
    open_elements, position, line = [document := Element("", 0, {})], 0, 1
    counts: Counter[str] = Counter()
    while token := _TOKEN.match(text, position):
        if token["data"] or (token["tag"] and not token["closes"]):
            counts.update(elements=1, bodies=token["tag"] == "body")
            check_limits(file, {**counts, "levels of nesting": len(open_elements)})
        if token["closes"]:
            if token["tag"] != open_elements[-1].tag:
                break
            open_elements.pop()
        elif token["tag"]:
            if len(attributes := dict(pairs := _ATTRIBUTE.findall(token["attributes"]))) < len(
                pairs
            ):
                break
            open_elements[-1].children.append(element := Element(token["tag"], line, attributes))
            if not token["empty"]:
                open_elements.append(element)
        elif token["data"]:
            open_elements[-1].data.append(token["data"])
        line += text.count("\n", position, position := token.end())
    if position < len(text) or len(open_elements) > 1 or not document.children:
        raise SceneError(f"MuJoCo cannot load {file}: its XML is not well formed at line {line}.")
    return document.children[0]


def serialize(root: Element) -> bytes:
    """Return the XML with each element on its original line, which MuJoCo's errors name."""
    pieces, line = [], 1
    stack: list[Element | str] = [root]
    while stack:
        if isinstance(item := stack.pop(), Element):
            stack += [f"</{item.tag}>", *reversed(item.children)]
            attributes = "".join(f" {key}={value}" for key, value in item.attributes.items())
            item = "\n" * (item.line - line) + f"<{item.tag}{attributes}>" + "".join(item.data)
        pieces.append(item)
        line += item.count("\n")
    return "".join(pieces).encode("utf-8", "surrogateescape")


def encoding_error(file: Path) -> SceneError:
    """Return the error for a file in another encoding than UTF-8."""
    return SceneError(f"{file} is not UTF-8, which is all that MuJoCo reads. Save it as UTF-8.")


def is_utf8(text: str) -> bool:
    """Return whether text that was decoded with `surrogateescape` had no other bytes."""
    return not re.search("[\udc80-\udcff]", text)
