"""Opens ROS 1 bags, ROS 2 bags and MCAP files, and gives their messages one at a time."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from mcap.exceptions import McapError
from mcap.reader import make_reader
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

from rlcore.errors import InputError

Decode = Callable[[bytes], Any]
_NAME = re.compile(r"[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


class Envelope(NamedTuple):
    """A message that is not yet decoded. Its times are in ns."""

    topic: str
    received: int
    published: int
    content: bytes
    decode: Decode


class Bag(NamedTuple):
    """An open recording."""

    topics: list[str]
    messages: Callable[[Collection[str]], Iterator[Envelope]]
    """Yields the messages of these topics."""


@contextmanager
def opened_bag(path: Path) -> Iterator[Bag]:
    """Give the `with` block the recording in a file, or in the folder of a ROS 2 bag."""
    mcaps = sorted(path.glob("*.mcap"), key=lambda x: (len(x.name), x.name)) if path.is_dir() else []
    if files := [path] if path.suffix.lower() == ".mcap" else mcaps:
        yield _mcap_bag(files)
        return
    encoding = "ros1" if path.suffix.lower() == ".bag" else "cdr"
    with ExitStack() as stack:
        reader: Any = stack.enter_context((rosbag1.Reader if encoding == "ros1" else rosbag2.Reader)(path))

        def messages(topics: Collection[str]) -> Iterator[Envelope]:
            for connection, received, content in reader.messages([x for x in reader.connections if x.topic in topics]):
                decode = _ros_decoder(connection.msgtype, connection.msgdef.data, encoding)
                yield Envelope(connection.topic, received, received, content, decode)

        yield Bag(sorted({x.topic for x in reader.connections if x.msgcount}), messages)


def _mcap_bag(files: list[Path]) -> Bag:
    def messages(topics: Collection[str]) -> Iterator[Envelope]:
        for file in files:
            decoders: dict[int, Decode] = {}
            for schema, channel, message in _mcap_messages(file, topics):
                if channel.id not in decoders:
                    decoders[channel.id] = _mcap_decoder(schema, channel.message_encoding)
                times = message.log_time, message.publish_time or message.log_time
                yield Envelope(channel.topic, *times, message.data, decoders[channel.id])

    topics = set()
    for file in files:
        summary = _mcap_summary(file)
        channels = summary.channels.values() if summary else (x for _, x, _ in _mcap_messages(file, None))
        topics |= {channel.topic for channel in channels}
    return Bag(sorted(topics), messages)


def _mcap_summary(file: Path) -> Any:
    """Return the index at the end of an MCAP file, or None if its recorder never wrote one."""
    with file.open("rb") as stream:
        reader = make_reader(stream)
        try:
            return reader.get_summary()
        except (McapError, ValueError, OverflowError, MemoryError):
            return None


def _mcap_messages(file: Path, topics: Collection[str] | None) -> Iterator[tuple[Schema | None, Channel, Message]]:
    with file.open("rb") as stream:
        if topics and (summary := _mcap_summary(file)) and summary.chunk_indexes:
            yield from make_reader(stream).iter_messages(topics, log_time_order=False)
            return
        schemas, channels = {}, {}
        try:
            for record in StreamReader(stream).records:
                if isinstance(record, Schema):
                    schemas[record.id] = record
                elif isinstance(record, Channel):
                    channels[record.id] = record
                elif isinstance(record, Message) and (not topics or channels[record.channel_id].topic in topics):
                    yield schemas.get(channels[record.channel_id].schema_id), channels[record.channel_id], record
        except Exception:
            if stream.read(1) or not channels:  # otherwise the recorder was only stopped within a record
                raise


def _mcap_decoder(schema: Schema | None, encoding: str) -> Decode:
    if encoding == "json":
        return json.loads
    if schema and encoding in ("cdr", "ros1"):
        return _ros_decoder(schema.name, schema.data.decode(), encoding)
    return partial(_refuse, f"its messages are encoded as {encoding}, and rlcore reads cdr, ros1 and json")


def _refuse(cause: str, _: bytes) -> None:
    raise InputError(cause)


@cache
def _ros_decoder(kind: str, definition: str, encoding: str) -> Decode:
    """Return the decoder of a type. An older ROS 2 bag has no definitions, so its types must be standard ones."""
    kind = kind if "/msg/" in kind else kind.replace("/", "/msg/", 1)
    if not _NAME.fullmatch(kind):
        return partial(_refuse, "the name of its type is not valid")
    store = get_typestore(Stores.EMPTY if definition.strip() else Stores.LATEST)
    if definition.strip():
        sections = re.split(r"(?m)^=+\nIDL: .*\n", definition)[1:]
        types = {name: x for text in sections for name, x in get_types_from_idl(text).items()}
        types = types or get_types_from_msg(definition, kind)
        # rosbags writes these names into Python source, which it then runs.
        if not all(map(_NAME.fullmatch, _names_in(types))):
            return partial(_refuse, "its type has a name that is not valid")
        store.register(types)
    if kind not in store.fielddefs:
        return partial(_refuse, f"the bag does not define its type {kind}. Convert the bag to MCAP, with its types")
    return partial(store.deserialize_ros1 if encoding == "ros1" else store.deserialize_cdr, typename=kind)


def _names_in(types: dict[str, Any]) -> Iterator[str]:
    def texts(node: Any) -> Iterator[str]:
        if isinstance(node, str):
            yield node
        elif isinstance(node, tuple | list):
            yield from (text for part in node for text in texts(part))

    for name, (constants, fields) in types.items():
        yield from texts([name, [constant[:2] for constant in constants], fields])
