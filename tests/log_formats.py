"""Writes the same motion in every format of log, with each format's own library."""

import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
from mcap.writer import Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

ORIGIN = 1_700_000_000 * 10**9
KIND = "sensor_msgs/msg/JointState"


def joint_states(store, time, names, positions, is_ros1=False):
    """Yields each message with its time of arrival, which is late and uneven. Every other one lists them backward."""
    types, rng, none = store.types, np.random.default_rng(0), np.zeros(0)
    for row, (seconds, values) in enumerate(zip(time, positions, strict=True)):
        stamp, order = ORIGIN + round(seconds * 1e9), slice(None, None, 1 - 2 * (row % 2))
        moment = types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
        header = types["std_msgs/msg/Header"](*[row] * is_ros1, moment, "")
        message = types[KIND](header, list(names[order]), values[order].copy(), none, none)
        serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
        yield stamp + int(rng.uniform(1e5, 4e6)), serialize(message, KIND)


def write_bag(path, topics, names):
    """`topics` maps a topic to its times and positions. The path's name chooses the format."""
    is_ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    storage = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=storage) as bag:
        connections = {topic: bag.add_connection(topic, KIND, typestore=store) for topic in topics}
        messages = [(*x, topic) for topic, (t, y) in topics.items() for x in joint_states(store, t, names, y, is_ros1)]
        for arrival, content, topic in sorted(messages, key=lambda x: x[0]):
            bag.write(connections[topic], arrival, content)
    return path


def write_json_mcap(path, topics, names):
    with path.open("wb") as file:
        writer = Writer(file, chunk_size=4096)
        writer.start()
        for topic, (time, rows) in topics.items():
            channel = writer.register_channel(topic, "json", 0)
            for seconds, row in zip(time, rows, strict=True):
                sent, content = ORIGIN + round(seconds * 1e9), json.dumps({"name": names, "position": row.tolist()})
                writer.add_message(channel, sent + 3_000_000, content.encode(), sent)
        writer.finish()
    return path


def write_ulog(path, topics, names):
    def record(kind, body):
        return struct.pack("<HB", len(body), ord(kind)) + body

    fields = "uint64_t timestamp;" + "".join(f"double {name}_position;" for name in names)
    content = b"ULog\x01\x12\x35\x01" + bytes(8) + b"".join(record("F", f"{x[1:]}:{fields}".encode()) for x in topics)
    content += b"".join(record("A", struct.pack("<BH", 0, n) + x[1:].encode()) for n, x in enumerate(topics))
    for number, (time, rows) in enumerate(topics.values()):
        for seconds, row in zip(time, rows, strict=True):
            content += record("D", struct.pack(f"<HQ{len(row)}d", number, round(1e6 * (5 + seconds)), *row))
    path.write_bytes(content)
    return path


def write_lerobot(path, time, positions, targets, names, episodes=1):
    feature = {"dtype": "float64", "shape": [len(names)], "names": [f"{name}.pos" for name in names]}
    features = {"observation.state": feature, "action": feature, "observation.images.top": {"dtype": "video"}}
    features |= {name: {"dtype": "float64", "shape": [1], "names": None} for name in ("timestamp", "episode_index")}
    for folder in ("meta", "data/chunk-000"):
        (path / folder).mkdir(parents=True)
    (path / "meta/info.json").write_text(json.dumps({"features": features}))
    for episode, rows in enumerate(np.array_split(np.arange(len(time)), episodes)):
        columns = {"observation.state": list(positions[rows]), "action": list(targets[rows]), "episode_index": episode}
        frame = pd.DataFrame(columns | {"timestamp": time[rows] - time[rows[0]]})
        frame.to_parquet(path / f"data/chunk-000/episode_{episode:06}.parquet")
    return path


def write_all(time, positions, targets, names):
    """Returns the path of each log."""
    columns = {
        f"{name}.{kind}": x
        for kind, table in (("position", positions), ("target", targets))
        for name, x in zip(names, table.T, strict=True)
    }
    frame, topics = pd.DataFrame({"time": time} | columns), {"/states": (time, positions), "/commands": (time, targets)}
    frame.to_csv("log.csv", index=False)
    frame.to_parquet("log.parquet")
    np.savez("log.npz", **frame)
    Path("log.json").write_text(json.dumps({"robot": "arm", "rows": frame.to_dict("records")}))
    Path("log.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))) + '\n{"time": 9')
    return [
        *(Path(f"log.{suffix}") for suffix in ("csv", "parquet", "npz", "json", "jsonl")),
        *(write_bag(Path(name), topics, names) for name in ("ros1.bag", "ros2_sqlite", "ros2_mcap")),
        write_json_mcap(Path("json.mcap"), topics, names),
        write_ulog(Path("log.ulg"), topics, names),
        write_lerobot(Path("lerobot"), time, positions, targets, names),
    ]
