"""Reads a log from a ROS bag or an MCAP file, in bounded memory."""

from array import array
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError, describe
from rlcore.fitting.logs.bag_sources import Bag, Envelope, opened_bag
from rlcore.fitting.logs.columns import Columns, MissingColumn
from rlcore.fitting.logs.records import fields_of, flattened
from rlcore.fitting.logs.signals import Signal, columns_of_signals, wanted_signals

SURVEYED_MESSAGES = 30  # of each topic, since one message may list only some joints
MOST_NUMBERS = 3_000_000
STRETCH_SECONDS = 10.0
OTHER_CLOCK_SECONDS = 1.0  # no message takes this much longer to arrive than another


def read_bag(path: Path, config: LogsConfig) -> Columns:
    """Return the columns that `config` names, whose titles are `TOPIC/FIELD` or `TOPIC/JOINT/FIELD`."""
    with opened_bag(path) as bag:
        named = [topic for topic in bag.topics if any(x.startswith(f"{topic}/") for x in config.columns)]
        try:
            wanted = wanted_signals(path, list(topics := _titles(bag, named, path)), config)
        except MissingColumn:
            wanted = wanted_signals(path, list(topics := _titles(bag, bag.topics)), config)
        by_topic = {topics[x]: [title for title in wanted if topics[title] == topics[x]] for x in wanted}
        tables, stride = _tables(bag, by_topic)
    notes, signals = [], {}
    if stride > 1:
        notes.append(f"{path.name} is long, so {STRETCH_SECONDS:g} s of every {stride * STRETCH_SECONDS:g} are read.")
    first_topic, (first_received, first_sent, *_) = next((topic, x.T) for topic, x in tables.items())
    for topic, (received, sent, *columns) in ((topic, x.T) for topic, x in tables.items()):
        if abs(np.median(received - sent) - np.median(first_received - first_sent)) > OTHER_CLOCK_SECONDS:
            sent = np.polynomial.Polynomial.fit(first_received, first_sent, 1)(received)
            notes.append(f"{topic} is not stamped by the clock of {first_topic}, so its times of arrival are used.")
        for title, column in zip(by_topic[topic], columns, strict=True):
            signals[title] = Signal(sent[~np.isnan(column)], column[~np.isnan(column)])
    return columns_of_signals(path, signals, config, notes)


def _titles(bag: Bag, topics: list[str], path: Path | None = None) -> dict[str, str]:
    """Return the topic of each number's title. Without `path`, a topic that cannot be decoded is passed over."""
    titles: dict[str, str] = {}
    for topic in topics:
        try:
            with closing(bag.messages([topic])) as messages:  # type: ignore[type-var]
                for message in islice(messages, SURVEYED_MESSAGES):
                    flat = flattened(message.decode(message.content), topic)
                    titles |= {title: topic for title, x in flat.items() if not isinstance(x, str)}
        except Exception as error:
            if path:
                cause = error if isinstance(error, InputError) else describe(error)
                raise InputError(f"Cannot read {topic} in {path}: {cause}.") from error
    return titles


def _tables(bag: Bag, titles: Mapping[str, list[str]]) -> tuple[dict[str, np.ndarray], int]:
    """Return a table for each topic, with a message's time of arrival, its stamp and its `titles` in each row.

    If there are too many numbers, only one in so many stretches of time is kept. That stride is returned too.
    """
    rows, stride, origin = {topic: array("d") for topic in titles}, 1, None

    def table(topic: str) -> np.ndarray:
        return np.array(rows[topic]).reshape(-1, 2 + len(titles[topic]))

    for message in bag.messages(titles):
        origin = message.received if origin is None else origin
        if (received := (message.received - origin) / 1e9) // STRETCH_SECONDS % stride:
            continue
        flat = flattened(record := message.decode(message.content), message.topic)
        rows[message.topic].extend([received, (_stamp(record, message) - origin) / 1e9])
        rows[message.topic].extend([np.nan if (x := flat.get(title)) is None else x for title in titles[message.topic]])
        if sum(map(len, rows.values())) > MOST_NUMBERS:
            stride *= 2
            if received < STRETCH_SECONDS:
                raise InputError(f"The signals have over {MOST_NUMBERS:,} numbers in {received:.2g} s. Name fewer.")
            rows = {x: array("d", (y := table(x))[y[:, 0] // STRETCH_SECONDS % stride == 0].tobytes()) for x in rows}
    return {topic: table(topic) for topic in titles}, stride


def _stamp(record: Any, message: Envelope) -> int:
    """Return the time at which the sender stamped a message, or else published it, in ns."""
    fields = fields_of(record)
    stamp = fields_of(fields_of(fields.get("header")).get("stamp") or fields.get("stamp") or fields.get("timestamp"))
    return int(stamp.get("sec", 0) * 10**9 + stamp.get("nanosec", stamp.get("nsec", 0))) or message.published
