"""This check counts what MuJoCo would build from a model, before it spends time and memory."""

import math
import re
import struct
from collections import Counter
from dataclasses import dataclass, field

from goalrl_envs.scene.load.limits import LIMITS, check_limits
from goalrl_envs.scene.load.references import Asset, References
from goalrl_envs.scene.load.xml_parser import Element
from goalrl_envs.scene.settings import SceneError

_PIXELS = "pixels in textures and height fields"
_NUMBERS = "numbers in sensors, user data and built-in meshes"
_COUNTED = {"body": "bodies", "link": "bodies", "joint": "joints", "geom": "geoms"}
_COUNTED |= {"freejoint": "joints", "key": "keyframes", "visual": "geoms", "collision": "geoms"}
# The attribute that says how many numbers an element holds.
_SIZES = {"numeric": "size", "user": "dim", "contact": "num", "size": "nuserdata"}
_REFERRING_SECTIONS = ("actuator", "sensor", "tendon", "equality", "contact")
_CUBE_FACES = 6
# These are typical of binary files. An estimate will do, as bodies are counted again after parsing.
_BYTES_PER_VERTEX = {".stl": 100, ".msh": 250}
_GMSH_NODES = re.compile(rb"\$Nodes\s+(\d{1,18})(?: +(\d{1,18}))?\s")
_PNG_HEADER = struct.Struct(">8s8xII")


@dataclass
class _ModelCounts:
    """This holds the counts so far for the main model or for an attached one."""

    mentions: Counter[str] = field(default_factory=Counter)
    """This counts the actuators, sensors and so on that refer to a name, and are copied with it."""
    subtrees: dict[tuple[str, str], Counter[str]] = field(default_factory=dict)
    assets: Counter[str] = field(default_factory=Counter)
    attachable: dict[str, "_ModelCounts"] = field(default_factory=dict)
    total: Counter[str] = field(default_factory=Counter)


class SizeCheck:
    """This check refuses a model that would pass a limit once MuJoCo has made all its copies."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._assets: dict[Element, list[Asset]] = {}
        for asset in references.assets:
            self._assets.setdefault(asset.element, []).append(asset)
        self._parsed: Counter[str] = Counter()
        """This counts all models' elements, since MuJoCo builds even a model that is unused."""

    def check(self) -> None:
        """Raise a `SceneError` if the model would pass a limit."""
        self._count_model(self._references.documents[0].root, 0)

    def _count_model(self, root: Element, depth: int) -> _ModelCounts:
        """Count the model with this root element, which is nested `depth` levels deep."""
        model, sections = _ModelCounts(), self._children(root)
        for section in sections:
            queue = self._children(section) * (section.tag in _REFERRING_SECTIONS)
            for element in queue:
                queue += self._children(element)
                model.mentions.update(map(element.get, element.attributes.keys() - {"name"}))
        # MuJoCo reads the bodies last, wherever they stand.
        for section in sorted(sections, key=lambda section: section.tag == "worldbody"):
            counts = self._count(section, model, depth + 1)
            if section.tag == "asset":
                model.assets.update(counts)
        self._parsed.update(elements=model.total["elements"])
        self._check(self._parsed)
        return model

    def _count(self, element: Element, model: _ModelCounts, depth: int) -> Counter[str]:
        """Return the counts for an element and its descendants, and add them to the model's."""
        self._check({"levels of nesting": depth})
        counts = self._count_element(element, model, depth)
        model.total.update(counts)
        self._check(model.total)
        for child in self._children(element):
            counts.update(self._count(child, model, depth + 1))
        if element.tag == "replicate":
            extra_copies = self._product(element, "count") - 1
            copies = {quantity: extra_copies * count for quantity, count in counts.items()}
            counts.update(copies)
            model.total.update(copies)
            self._check(model.total)
        if element.tag in ("body", "frame"):
            key = element.tag, element.get("name")
            model.subtrees[key] = counts | model.subtrees.get(key, Counter())
        return counts

    def _count_element(self, element: Element, model: _ModelCounts, depth: int) -> Counter[str]:
        """Return the counts for what one element creates, without its children."""
        tag, name = element.tag, element.get("name")
        counts = Counter(elements=1 + (model.mentions[name] if name and tag != "model" else 0))
        # In a tendon or a constraint, a joint or geom is only a reference.
        if tag in _COUNTED and not element.attributes.keys() & {tag, f"{tag}1"}:
            counts[_COUNTED[tag]] = 1
        for asset in self._assets.get(element, ()):
            counts.update(self._count_file(asset))
        if tag == "model":
            root = self._references.documents[self._references.targets[element]].root
            attached = self._count_model(root, depth)
            model.attachable.setdefault(name or root.get("model") or "MuJoCo Model", attached)
        elif tag == "attach":
            counts.update(_count_attached(element, model))
        elif tag in ("composite", "flexcomp"):
            counts.update(self._count_soft_body(element))
        else:
            counts.update(self._count_arrays(element))
        return counts

    def _count_soft_body(self, element: Element) -> dict[str, int]:
        """Return the elements and bodies that a `composite` or `flexcomp` expands to."""
        inline = len((element.get("vertex") or element.get("point")).split(maxsplit=10**6)) // 3
        in_file = sum(map(self._vertices, self._assets.get(element, ())))
        points = max(self._product(element, "count"), inline, in_file)
        if element.tag == "composite":
            self._check({"bodies": points, "levels of nesting": points})
        if element.get("rigid") == "true" or element.get("dof") in ("trilinear", "quadratic"):
            return {"elements": points, "bodies": self._product(element, "cellcount")}
        return {"elements": points, "bodies": points}

    def _vertices(self, mesh: Asset) -> int:
        """Return an estimate of the number of vertices in a mesh file."""
        if mesh.file is None:
            return 0
        content = self._references.store.read(mesh.file)
        if nodes := _GMSH_NODES.search(content):
            return max(int(count) for count in nodes.groups(b"0"))
        if size := _BYTES_PER_VERTEX.get(mesh.file.suffix.lower()):
            return len(content) // size
        return content.count(b"\nv ") + content.count(b"\nv\t")

    def _count_arrays(self, element: Element) -> dict[str, int]:
        """Return the pixels and numbers that an element allocates through its size attributes."""
        tag, product = element.tag, self._product
        if tag == "texture" and not self._assets.get(element):
            width = product(element, "width")
            flat = element.get("type") == "2d"
            height = product(element, "height") if flat else _CUBE_FACES * width
            return {_PIXELS: width * height * math.ceil(product(element, "nchannel") / 4)}
        if tag == "hfield":
            return {_PIXELS: product(element, "nrow") * product(element, "ncol")}
        if tag == "camera":
            return {_PIXELS: product(element, "resolution")}
        if tag == "mesh" and element.get("builtin"):
            # Its first parameter is a resolution, along each of two axes.
            return {_NUMBERS: 3 * max(self._numbers(element, "params"), default=0) ** 2}
        numbers = product(element, "nsample") * product(element, _SIZES.get(tag, ""))
        if tag == "config" and element.get("key") == "size":
            numbers = product(element, "value")
        if tag != "size":
            return {_NUMBERS: numbers}
        for key in element.attributes:
            # Each body, geom and so on gets that many.
            numbers += key.startswith("nuser_") and product(element, key) * LIMITS["bodies"]
        return {_NUMBERS: numbers, "keyframes": sum(self._numbers(element, "nkey"))}

    def _count_file(self, asset: Asset) -> dict[str, int]:
        """Return the bytes in an asset's file and, for a PNG image, its pixels."""
        counts = {"bytes in its files": self._size(asset)}
        if asset.file is not None and counts["bytes in its files"] >= _PNG_HEADER.size:
            header = self._references.store.read(asset.file, _PNG_HEADER.size)
            signature, width, height = _PNG_HEADER.unpack(header.ljust(_PNG_HEADER.size))
            counts[_PIXELS] = width * height * signature.startswith(b"\x89PNG")
        return counts

    def _size(self, asset: Asset) -> int:
        """Return the bytes in an asset's file, or 0 if the file is missing."""
        return 0 if asset.file is None else self._references.store.size(asset.file)

    def _children(self, element: Element) -> list[Element]:
        """Return an element's children, with each include replaced by the included elements."""
        children = []
        for child in element.children:
            if child.tag.lower() == "include":
                children += self._children(
                    self._references.documents[self._references.targets[child]].root
                )
            else:
                children.append(child)
        return children

    def _product(self, element: Element, key: str) -> int:
        """Return the product of an attribute's numbers, each taken as at least 1."""
        return math.prod(max(number, 1) for number in self._numbers(element, key))

    def _numbers(self, element: Element, key: str) -> list[int]:
        """Return the magnitudes of an attribute's first ten numbers, as integers."""
        try:
            return [int(abs(float(word))) for word in element.get(key).split(maxsplit=10)[:10]]
        except (ValueError, OverflowError) as error:
            raise SceneError(
                f"MuJoCo cannot load {self._references.display_path}: the {key} of the "
                f"{element.tag} at line {element.line} is not a finite number."
            ) from error

    def _check(self, counts: Counter[str] | dict[str, int]) -> None:
        """Raise a `SceneError` if any of the counts is past its limit."""
        check_limits(self._references.display_path, counts)


def _count_attached(attach: Element, model: _ModelCounts) -> Counter[str]:
    """Return the counts for what an `attach` copies.

    A part that cannot be found by its name counts as the whole model.
    """
    # Without a model's name, it copies a part of the model that it stands in.
    source = model.attachable.get(attach.get("model"), model)
    if attach.get("model") and source is model:
        totals = (attachable.total for attachable in model.attachable.values())
        return max(totals, key=Counter.total, default=Counter())
    kind = "body" if attach.get("body") else "frame"
    part = source.subtrees.get((kind, attach.get(kind))) if attach.get(kind) else None
    if part is None:
        return source.total
    return part if source is model else part + source.assets
