"""Models that are too large, that refer to themselves, or that come in a stranger's archive."""

import json
import struct
import zipfile
from itertools import pairwise

import mujoco
import pytest

from goalrl_envs.scene.load import model_files
from goalrl_envs.scene.load.limits import LIMITS
from goalrl_envs.scene.load.spec_loader import open_model
from goalrl_envs.scene.settings import SceneError
from helpers import TESTS
from scene_models import ARM, FOOT, GANTRY, REACH, changed, make, published_arm

BALL = '<body><geom size="0.1"/></body>'
HUGE_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 30_000, 30_000) + bytes(20)


def model(*sections):
    return f"<mujoco>{''.join(sections)}</mujoco>"


def world(*bodies):
    return f"<worldbody>{''.join(bodies)}</worldbody>"


def asset(*assets):
    return f"<asset>{''.join(assets)}</asset>"


def include(name):
    return f'<include file="{name}"/>'


def attachable(name):
    return asset(f'<model name="part" file="{name}"/>')


def attach(times, body=' body="top"'):
    return "".join(f'<attach model="part"{body} prefix="{copy}-"/>' for copy in range(times))


def replicate(count, inner):
    return f'<replicate count="{count}">{inner}</replicate>'


def chain(length, link):
    """Return files of which each refers to the next, as `link` spells that."""
    names = ["main.xml", *(f"{number}.xml" for number in range(length))]
    files = {name: model(link(after)) for name, after in pairwise(names)}
    return files | {names[-1]: model(world('<body name="top"><geom size="0.1"/></body>'))}


def write(folder, files):
    files = {"main.xml": model(files)} if isinstance(files, str) else files
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "main.xml"


def pack(folder, files, index=None):
    files = {"main.xml": model(files)} if isinstance(files, str) else files
    with zipfile.ZipFile(path := folder / "model-0.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("goalrl-model.json", json.dumps(index or {"main": "main.xml"}))
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def compiled(path):
    with open_model(path) as loaded:
        return loaded.spec.compile()


TOO_MUCH = {
    "includes itself": ({"main.xml": model(include("main.xml"))}, "main.xml -> main.xml"),
    "attaches itself": ({"main.xml": model(attachable("./main.xml"))}, "attaches itself"),
    "cycle": (
        {"main.xml": model(attachable("a/b.xml")), "a/b.xml": model(include("../main.xml"))},
        "main.xml -> b.xml -> main.xml",
    ),
    "capitals": ({"main.xml": model('< INCLUDE file="main.xml"/>')}, "itself"),
    "chain of includes": (chain(210, include), "200 includes"),
    "chain of models": (chain(210, attachable), "200 includes"),
    "doubling includes": (chain(40, lambda name: 2 * include(name)), "200 includes"),
    "doubling models": (chain(40, lambda name: 2 * attachable(name)), "200 includes"),
    "doubling attachments": (
        chain(40, lambda name: attachable(name) + world(f'<body name="top">{attach(2)}</body>')),
        "1,000 bodies",
    ),
    "bodies": (world(10_000 * BALL), "1,000 bodies"),
    "replicate": (world(replicate(40, replicate(40, BALL))), "1,000 bodies"),
    "replicated geoms": (world(replicate("1&#48;000", '<geom size="1"/>')), "5,000 geoms"),
    "replicated nothing": (world(replicate(2**31 - 1, "")), "20,000 elements"),
    "replicated sensors": (
        world(replicate(900, '<site name="s"/>'))
        + "<sensor>"
        + 900 * '<touch site="s"/>'
        + "</sensor>",
        "20,000 elements",
    ),
    "composite": (world('<composite type="cable" count="5000 1 1"/>'), "1,000 bodies"),
    "flexcomp": (world('<flexcomp name="f" type="grid" count="99 99 99"/>'), "1,000 bodies"),
    "flexcomp of a mesh": (
        {"main.xml": model(world('<flexcomp type="mesh" file="a.obj"/>')), "a.obj": 300 * FOOT},
        "1,000 bodies",
    ),
    "cable": (world('<composite type="cable" count="900 1 1"/>'), "200 levels"),
    "nesting": (world(300 * "<frame>", 300 * "</frame>"), "200 levels"),
    "nesting through includes": (
        chain(3, lambda name: 150 * "<frame>" + include(name) + 150 * "</frame>"),
        "200 levels",
    ),
    "texture": (asset('<texture name="t" builtin="flat" width="9000" height="1"/>'), "pixels"),
    "image": ({"main.xml": model(asset('<texture file="t.png"/>')), "t.png": HUGE_PNG}, "pixels"),
    "height field": (asset('<hfield name="h" nrow="20000" ncol="20000"/>'), "pixels"),
    "mesh": (asset('<mesh name="m" builtin="supersphere" params="9999 1 1"/>'), "numbers"),
    "user data": ('<size nuser_geom="100000000"/>', "numbers"),
    "keyframes": ('<size nkey="100000000"/>', "1,000 keyframes"),
    "endless count": (world(replicate("inf", BALL)), "count of the replicate at line 1"),
    "time step": ('<option timestep="1e-9"/>', "time step of 1e-09 s"),
}


@pytest.mark.parametrize("store", [write, pack])
@pytest.mark.parametrize("case", TOO_MUCH)
def test_a_model_past_a_limit_is_refused_before_it_is_built(tmp_path, monkeypatch, case, store):
    files, message = TOO_MUCH[case]
    monkeypatch.delattr(mujoco.MjSpec, "compile")
    with pytest.raises(SceneError, match=message):
        make(store(tmp_path, files), move="top")


def test_a_huge_body_is_refused(tmp_path):
    with pytest.raises(SceneError, match="1,000,000 meters"):
        make(changed(GANTRY, tmp_path, "0.012 0.12", "0.012 1e30"), move="puck")


def test_a_cycle_through_a_link_is_seen(tmp_path):
    (tmp_path / "again").symlink_to(".")
    with pytest.raises(SceneError, match="attaches itself"):
        make(write(tmp_path, attachable("again/main.xml")), move="top")


def test_a_model_at_the_limit_loads_and_only_the_attached_part_counts(tmp_path):
    part = model(world(500 * BALL, f'<body name="top">{BALL}</body>'))
    main = model(attachable("part.xml"), world(attach(5), replicate(10, 99 * BALL)))
    assert compiled(write(tmp_path, {"main.xml": main, "part.xml": part})).nbody == 1 + 1000


def test_the_manual_states_every_limit():
    text = (TESTS.parent / "docs" / "reference" / "scenes.md").read_text().lower()
    for quantity, limit in LIMITS.items():
        assert f"| {quantity.lower()} | {limit:,} |" in text


@pytest.mark.parametrize(
    ("encoding", "old", "new", "loads"),
    [
        ("utf-8-sig", '"table"', '"établi"', True),
        ("latin-1", "<worldbody>", "<!-- été -- 1 < 2 --><worldbody>", True),
        ("latin-1", 'model="gantry"', 'model="portique à billes"', True),
        ("latin-1", '"table"', '"établi"', False),
        ("utf-16", "<worldbody>", "<worldbody>", False),
        ("utf-16-le", "<worldbody>", "<worldbody>", False),
    ],
)
def test_other_encodings_load_alike_or_are_named(tmp_path, encoding, old, new, loads):
    files = {"main.xml": model(include("part.xml"))}
    main = write(
        tmp_path, files | {"part.xml": GANTRY.read_text().replace(old, new).encode(encoding)}
    )
    if loads:
        assert make(main, move="carriage").unwrapped.model.body("puck").mass == 0.15
    else:
        with pytest.raises(SceneError, match=r"part\.xml is not UTF-8"):
            make(main, move="carriage")


@pytest.mark.parametrize(
    ("new", "message"),
    [('<joint nam="y"', r"'nam'.* line 10"), ('<joint name="y', "not well formed at line 10")],
)
def test_a_fault_in_the_xml_is_named_with_its_line(tmp_path, new, message):
    with pytest.raises(SceneError, match=message):
        make(changed(GANTRY, tmp_path, '<joint name="y"', new), move="puck")


@pytest.mark.parametrize(
    "way", ["{folder}", "../../../../../../../..{folder}", "..", "file://{folder}"]
)
@pytest.mark.parametrize(
    "section",
    [
        asset('<mesh file="WAY/foot.obj"/>'),
        asset('<mesh name="a>b" file="WAY/foot.obj"/>'),
        asset('<mesh name="<!--" file="WAY/foot.obj"/><material name="-->"/>'),
        '<compiler meshdir="WAY"/>' + asset('<mesh file="foot.obj"/>'),
        '<compiler assetdir="WAY"/>' + asset('<mesh file="foot.obj"/>'),
        asset('<texture name="t" type="cube" fileup="WAY/sky.png"/>'),
        world('<flexcomp name="f" type="mesh" dim="2" file="WAY/foot.obj"/>'),
        include("WAY/other.xml"),
        attachable("WAY/other.xml"),
    ],
)
def test_an_archive_reads_no_file_outside_itself(tmp_path, section, way):
    write(
        tmp_path,
        {
            "foot.obj": FOOT,
            "sky.png": HUGE_PNG,
            "other.xml": model(world(BALL)),
            "run/notes.txt": "",
        },
    )
    archive = pack(tmp_path / "run", section.replace("WAY", way.format(folder=tmp_path)))
    with pytest.raises(SceneError, match=r"not in the archive|by its full path"):
        compiled(archive)


def test_an_archive_reads_nothing_from_the_working_folder_or_its_former_one(tmp_path, monkeypatch):
    write(tmp_path, {"foot.obj": FOOT})
    monkeypatch.chdir(tmp_path)
    for index in (None, {"main": "main.xml", "root": str(tmp_path)}):
        with pytest.raises(SceneError, match="not in the archive"):
            compiled(pack(tmp_path, asset('<mesh file="foot.obj"/>'), index))


@pytest.mark.parametrize(
    ("files", "index", "message"),
    [
        ({"main.xml": "", "../escaped.xml": ""}, None, "'../escaped.xml' lies outside it"),
        ({"main.xml": "", "/escaped.xml": ""}, None, "'/escaped.xml' lies outside it"),
        ({"main.xml": ""}, {"main": str(ARM)}, "its main file lies outside it"),
        ({"main.xml": ""}, ["main.xml"], "its main file lies outside it"),
        ({"main.xml": ""} | dict.fromkeys(map(str, range(5000)), ""), None, "5,000 files"),
        (asset('<mesh file="main.xml" content_type="application/zip"/>'), None, "cannot read"),
        ('<extension><plugin plugin="./mine.so"/></extension>', None, "plugin ./mine.so not found"),
    ],
)
def test_a_damaged_archive_is_refused(tmp_path, files, index, message):
    with pytest.raises(SceneError, match=message):
        make(pack(tmp_path, files, index), move="top")


@pytest.mark.parametrize(("stated", "message"), [(2**31, "bytes in its files"), (5, "is damaged")])
def test_an_archive_is_unpacked_no_further_than_it_says(tmp_path, stated, message):
    content = bytearray((archive := pack(tmp_path, world(BALL))).read_bytes())
    # The last entry of the archive's list has its unpacked size here.
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, stated)
    archive.write_bytes(content)
    with pytest.raises(SceneError, match=message):
        make(archive, move="top")


def test_an_archive_holds_what_a_path_reaches_by_way_of_the_folder_above(tmp_path):
    mesh = asset('<mesh file="../robot/foot.obj"/>')
    main = write(tmp_path / "robot", {"main.xml": model(mesh), "foot.obj": FOOT})
    model_files.write_archive(main, archive := tmp_path / "model.zip")
    assert compiled(archive).mesh("foot").vertnum == 4


@pytest.mark.parametrize("absolute", [False, True])
def test_what_is_exported_has_no_path_of_its_authors(tmp_path, absolute):
    folder = tmp_path / "alice"
    file = published_arm(folder, folder / "meshes" if absolute else "../meshes")
    model_files.write_archive(file, archive := tmp_path / "model.zip")
    assert model_files.digest(archive) == model_files.digest(file)
    if not absolute:
        with zipfile.ZipFile(archive) as stored:
            assert not any(b"alice" in stored.read(name) for name in stored.namelist())
    scene = make(file, **REACH).unwrapped
    scene.save_model(saved := tmp_path / "scene.mjb")
    assert mujoco.MjModel.from_binary_path(str(saved)).paths == b"asset-0/foot.obj\0"
    assert b"alice" not in saved.read_bytes() + json.dumps(scene.describe_controller()).encode()


def test_a_model_keeps_the_digest_that_its_stored_run_has():
    (archive,) = (TESTS / "fixtures" / "runs-7" / "ddpg-scene").glob("model-*.zip")
    assert archive.name == f"model-{model_files.digest(ARM)[:16]}.zip"
