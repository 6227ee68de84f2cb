"""LeRobot folders with cameras, laid out and encoded as LeRobot does it, and a task for the eye."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import av
import gymnasium
import numpy as np
import PIL.Image
import pyarrow
import pyarrow.parquet
from gymnasium import spaces

FPS = 30
FRONT, WRIST = "observation.images.front", "observation.images.wrist"
V2_VIDEOS = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_VIDEOS = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
# A chunk of version 2, and a video file of version 3, holds this many episodes.
TOGETHER = 3
os.environ["SVT_LOG"] = "1"


def write_video(path, frames, codec="h264", fps=FPS, keyframes=2):
    # As root, SVT-AV1 gives its caller's thread real-time priority for good, and others starve.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(encode, path, frames, codec, fps, keyframes).result()


def encode(path, frames, codec, fps, keyframes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as file:
        stream = file.add_stream(codec, fps, options={"g": str(keyframes), "crf": "30"})
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = "yuv420p"
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        file.mux(stream.encode())


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(table), path)


def embedded(frame, kind):
    PIL.Image.fromarray(frame).save(content := BytesIO(), kind)
    return {"bytes": content.getvalue(), "path": "frame.png"}


def record(folder, episodes, version=3, codec="h264", **encoding):
    """Write episodes, whose uint8 columns are cameras. The codec may also be PNG or JPEG."""
    cameras = [name for name, values in episodes[0].items() if values.dtype == np.uint8]
    filmed = [] if codec in ("PNG", "JPEG") else cameras
    features = {
        name: {"dtype": "video" if name in filmed else "image", "shape": episodes[0][name][0].shape}
        for name in cameras
    }
    template = V2_VIDEOS if version == 2 else V3_VIDEOS
    info = {"fps": FPS, "chunks_size": TOGETHER, "features": features}
    (folder / "meta").mkdir(parents=True)
    info["video_path"] = template if filmed else None
    (folder / "meta" / "info.json").write_text(json.dumps(info))
    size = 1 if version == 2 else TOGETHER
    for first in range(0, len(episodes), size):
        group, index = episodes[first : first + size], first // TOGETHER
        lengths = [len(rows["action"]) for rows in group]
        numbers, ends = np.arange(len(group)) + first, np.cumsum(lengths)
        columns = {name: np.concatenate([rows[name] for rows in group]) for name in group[0]}
        steps = np.concatenate([np.arange(length) for length in lengths])
        table = {
            name: [embedded(row, codec) for row in values] if name in cameras else list(values)
            for name, values in columns.items()
            if name not in filmed
        }
        table |= {"episode_index": numbers.repeat(lengths), "frame_index": steps}
        table["timestamp"] = np.float32(steps / FPS)
        write_table(folder / "data" / "chunk-000" / f"file-{first:03}.parquet", table)
        listed = {"episode_index": numbers}
        for name in filmed:
            path = template.format(
                video_key=name,
                episode_chunk=index,
                episode_index=first,
                chunk_index=0,
                file_index=index,
            )
            write_video(folder / path, columns[name], codec, **encoding)
            listed[f"videos/{name}/chunk_index"] = [0] * len(group)
            listed[f"videos/{name}/file_index"] = [index] * len(group)
            listed[f"videos/{name}/from_timestamp"] = (ends - lengths) / FPS
            listed[f"videos/{name}/to_timestamp"] = ends / FPS
        if version == 3:
            write_table(folder / f"meta/episodes/chunk-000/file-{index:03}.parquet", listed)
    return folder


def numbered_frame(number):
    """Return a frame whose central square shows a number's eight bits, as stripes."""
    stripes = np.unpackbits(np.uint8([number])).repeat(8) * np.uint8(255)
    return np.tile(np.pad(stripes, 16, constant_values=128)[:, None], (64, 1, 3))


def number_in(frames):
    """Return the numbers that frames of 8 by 8 pixels show."""
    return np.packbits(frames[:, 4, :, 1] > 128, axis=1)[:, 0].tolist()


def numbered_episodes(lengths=(5, 9, 4, 7)):
    """Return episodes whose state is the row's number. The wrist shows it with 100 added."""
    episodes = []
    for rows in np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]):
        episodes.append(
            {
                "observation.state": np.float32(rows[:, None]),
                "action": np.float32(np.sin(rows[:, None])),
                FRONT: np.array([numbered_frame(row) for row in rows]),
                WRIST: np.array([numbered_frame(row + 100) for row in rows]),
            }
        )
    return episodes


def lamp_frame(side, height, width):
    """Return a frame that is red on the left for the side -1, and on the right for 1."""
    frame = np.zeros((height, width, 3), np.uint8)
    frame[:, (np.arange(width) >= width // 2) == (side > 0), 0] = 255
    return frame


def lamp_episodes(count=6, steps=20):
    """Return episodes whose action points to the lit side, of which the state says nothing."""
    random, episodes = np.random.default_rng(0), []
    for sides in random.choice([-1.0, 1.0], (count, steps)):
        episodes.append(
            {
                "observation.state": np.float32(random.uniform(-1, 1, (steps, 2))),
                "action": np.float32(0.8 * sides[:, None]),
                FRONT: np.array([lamp_frame(side, 48, 64) for side in sides]),
            }
        )
    return episodes


class Lamp(gymnasium.Env):
    """A step earns 1 if its action points to the lit side of the image."""

    def __init__(self, key="front", channels_first=False, dtype="uint8"):
        self.key, self.axes = key, (2, 0, 1) if channels_first else (0, 1, 2)
        image = spaces.Box(0, 255, lamp_frame(1, 12, 16).transpose(self.axes).shape, dtype)
        self.observation_space = spaces.Dict({"observation": spaces.Box(-1, 1, (2,)), key: image})
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        reward = float(action[0] * self.side > 0)
        return self.observe(), reward, False, False, {}

    def observe(self):
        self.side = self.np_random.choice([-1, 1])
        image = lamp_frame(self.side, 12, 16).transpose(self.axes)
        return {"observation": np.float32(self.np_random.uniform(-1, 1, 2)), self.key: image}


gymnasium.register("Lamp-v0", Lamp, max_episode_steps=20, disable_env_checker=True)
