"""This module follows a model's includes, attached models and assets, as MuJoCo would."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from goalrl_envs.scene.load import urdf_document, xml_parser
from goalrl_envs.scene.load.limits import check_limits
from goalrl_envs.scene.load.stores import Store, joined
from goalrl_envs.scene.load.xml_parser import Element
from goalrl_envs.scene.settings import SceneError

FOLDER_KEYS = ("assetdir", "meshdir", "texturedir")


class Document(NamedTuple):
    """This is one use of an XML file, which may be included or attached several times."""

    file: Path
    root: Element


class Asset(NamedTuple):
    """This is a mesh, texture or other file that an attribute names.

    `written` is the path as the XML file `source` has it, and `file` is None if it is missing.
    """

    element: Element
    key: str
    written: str
    source: Path
    file: Path | None


@dataclass
class _Model:
    """This holds the compiler settings and asset paths of one model, with its includes."""

    main_folder: Path
    compiler: dict[str, str] = field(default_factory=dict)
    asset_paths: list[tuple[Element, str, Path]] = field(default_factory=list)


class References:
    """This finds every file that a model refers to, and refuses cycles and oversized models."""

    def __init__(self, store: Store, display_path: Path) -> None:
        """Read the main file of `store`. Messages call the model by `display_path`."""
        self.store, self.display_path = store, display_path
        self.documents: list[Document] = []
        self.targets: dict[Element, int] = {}
        """This maps each `include` and `model` element to the index of its document."""
        self.assets: list[Asset] = []
        self._counts: Counter[str] = Counter()
        self.is_urdf = False
        if store.main.suffix == ".xacro":
            raise urdf_document.xacro_error(display_path)
        self._read_model(store.main, ())

    @property
    def files(self) -> list[Path]:
        """Return the files that the model is read from."""
        assets = filter(None, (asset.file for asset in self.assets))
        return [*(document.file for document in self.documents), *assets]

    def name(self, file: Path) -> Path:
        """Return a file's path for messages. That of an archived file begins with its archive."""
        return self.display_path / file.name if self.display_path.suffix == ".zip" else file

    def missing_file_error(self, source: Path, written: str) -> SceneError:
        """Return the error for a missing file, which `source` names as `written`."""
        return SceneError(
            f"MuJoCo cannot load {self.name(source)}: it names {written!r}, "
            f"{self.store.missing_file_phrase}."
        )

    def _read_model(self, file: Path, ancestors: tuple[Path, ...]) -> None:
        """Read the main model or an attached one, and then look up the files of its assets."""
        self._read_document(file, model := _Model(file.parent), ancestors)
        for element, key, source in model.asset_paths:
            written = path_in(element, key)
            folder = model.compiler.get("texturedir" if element.tag == "texture" else "meshdir", "")
            name = Path(written).name if model.compiler.get("strippath") == "true" else written
            # What an included file names and MuJoCo does not find, it expects beside that file.
            beside = [joined(source.parent, name)] * (source != file)
            found = self.store.find([joined(model.main_folder, folder, name), *beside])
            self._add_asset(Asset(element, key, written, source, found))

    def _read_urdf(self, file: Path, root: Element) -> None:
        """Check the main file, which is a URDF, and look up its meshes."""
        self.is_urdf = True
        urdf_document.reduce_to_model(root, self.name(file))
        meshes = [use.mesh for use in urdf_document.mesh_uses(root)]
        check_limits(self.display_path, {"files": len(meshes)})
        paths = [path_in(mesh, "filename").strip() for mesh in meshes]
        meshdir = _compiler_settings(root.find("mujoco").find("compiler")).get("meshdir", "")
        files = urdf_document.find_meshes(self.store, paths, meshdir)
        for mesh, written in zip(meshes, paths, strict=True):
            self._add_asset(Asset(mesh, "filename", written, file, files[written]))

    def _add_asset(self, asset: Asset) -> None:
        """List an asset, and count its file."""
        self.assets.append(asset)
        size = 0 if asset.file is None else self.store.size(asset.file)
        self._count({"files": 1, "bytes in its files": size})

    def _read_document(self, file: Path, model: _Model, ancestors: tuple[Path, ...]) -> None:
        """Parse an XML file and those that it names. `ancestors` are the files that led to it."""
        if (identity := self.store.identity(file)) in ancestors:
            cycle = (path.name for path in (*ancestors[ancestors.index(identity) :], identity))
            raise SceneError(
                f"{self.name(file)} includes or attaches itself: {' -> '.join(cycle)}."
            )
        size = self.store.size(file)
        self._count({"files": 1, "bytes of XML": size, "bytes in its files": size})
        root = xml_parser.parse(self.store.read(file), self.name(file))
        self.documents.append(Document(file, root))
        self._count({"elements": len(elements := list(root.walk()))})
        if not ancestors and urdf_document.is_urdf(root):
            self._read_urdf(file, root)
            return
        for element in elements:
            if element.tag == "compiler":
                model.compiler |= _compiler_settings(element)
            if not names_a_document(element):
                keys = (key for key in element.attributes if key.startswith("file"))
                model.asset_paths += [(element, key, file) for key in keys if element.get(key)]
                continue
            inner = self._find_document(element, file, model)
            self.targets[element] = len(self.documents)
            if element.tag == "model":
                self._read_model(inner, (*ancestors, identity))
            else:
                self._read_document(inner, model, (*ancestors, identity))

    def _find_document(self, element: Element, source: Path, model: _Model) -> Path:
        """Return the file that an `include` or `model` element names."""
        self._count({"includes and attached models": 1})
        if Path(written := path_in(element, "file")).is_absolute():
            raise SceneError(
                f"{self.name(source)} includes {written!r} by its full path, so a run could not "
                "hold the whole model. Make that path relative."
            )
        found = self.store.find(
            joined(folder, written) for folder in (model.main_folder, source.parent)
        )
        if found is None:
            raise self.missing_file_error(source, written)
        return found

    def _count(self, counts: dict[str, int]) -> None:
        """Add to the running totals, and refuse the model once one is past its limit."""
        self._counts.update(counts)
        check_limits(self.display_path, self._counts)


def names_a_document(element: Element) -> bool:
    """Return whether an element includes or attaches another XML file."""
    # `include` is the only tag that MuJoCo also accepts in capitals.
    return element.tag.lower() == "include" or element.tag == "model"


def path_in(element: Element, key: str) -> str:
    """Return the path in an element's attribute, with forward slashes."""
    return element.get(key).replace("\\", "/")


def _compiler_settings(compiler: Element) -> dict[str, str]:
    """Return a `compiler` element's attributes, with `assetdir` as the other folders' default."""
    given = {key: path_in(compiler, key) for key in compiler.attributes}
    if "assetdir" in given:
        return dict.fromkeys(FOLDER_KEYS, given["assetdir"]) | given
    return given
