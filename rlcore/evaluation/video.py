"""Filming a policy's worst episodes as MP4 videos."""

import ctypes.util
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import load_config
from rlcore.envs.batch import Batch
from rlcore.errors import InputError
from rlcore.evaluation.robustness import Evaluator
from rlcore.support.plugins import import_extra

FRAMES_PER_SECOND = 30


def prepare_rendering() -> dict[str, Any]:
    """Set this process up for rendering, without a display if it has none. Return the config changes that filming
    needs.

    With those changes, an episode that was scored can be played again identically in an environment that renders.
    """
    import_extra("imageio_ffmpeg", "video")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa" if ctypes.util.find_library("OSMesa") else "egl")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    return {"env.compiled": False, "evaluation.greedy": True}


def _frame_rate(batch: Batch) -> float:
    """Return the frames per second that show the simulation in real time, or a default if that is extreme."""
    rate = 1 / (batch.step_seconds() or 1)
    return rate if 10 <= rate <= 125 else FRAMES_PER_SECOND


def film_worst(
    evaluator: Evaluator, sets: Sequence[np.ndarray], count: int
) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    """Film the `count` episodes with the lowest returns among `sets`, which are arrays of shape (episodes, parameters).

    Return each video's file name, return and parameter values, and then each video's content by its file name.
    """
    with tempfile.TemporaryDirectory() as scratch:
        videos = _film_into(Path(scratch), evaluator, sets, count)
        return videos, {video["file"]: Path(scratch, video["file"]).read_bytes() for video in videos}


def _film_into(out: Path, evaluator: Evaluator, sets: Sequence[np.ndarray], count: int) -> list[dict[str, Any]]:
    import imageio.v2 as imageio

    values, seeds = np.concatenate(sets), np.concatenate([evaluator.seeds(len(each)) for each in sets])
    config = load_config(evaluator.config, {"env.kwargs.render_mode": "rgb_array", "env.workers": 0})
    returns, videos = evaluator.play(values, seeds).returns, []
    for number, episode in enumerate(returns.argsort()[:count], 1):
        path, script = out / f"worst-{number}.mp4", (values[[episode]], seeds[[episode]])
        rng, discount = np.random.default_rng(0), config.evaluation.discount
        try:
            with (
                config.simulator() as simulator,
                simulator.collector(1, None, rng, script=script, discount=discount) as collector,
            ):
                collector.start(1)
                first_frame = collector.batch.render()
                with imageio.get_writer(path, fps=_frame_rate(collector.batch), macro_block_size=2) as writer:
                    writer.append_data(first_frame)
                    for _ in collector.play(evaluator.actor, None):
                        writer.append_data(collector.batch.render())
        except InputError as error:
            raise InputError(f"--video needs an environment that renders as rgb_array. {error}") from error
        at = dict(zip(evaluator.context_space.names, values[episode].tolist(), strict=True))
        videos.append({"file": path.name, "return": float(collector.episodes().returns[0]), "at": at})
    return videos
