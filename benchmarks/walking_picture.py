"""Draws the README's walking quadruped: `python benchmarks/walking_picture.py MODEL.xml ROBOT.onnx OUT.gif`."""

import sys
from pathlib import Path

import course
import mujoco
import numpy as np
from PIL import Image, ImageDraw

COMMANDS = {"forward": (0.8, 0, 0), "turn": (0.4, 0, 1), "sideways": (0, 0.5, 0), "stand": (0, 0, 0)}
STEPS, EVERY = (100, 100, 75, 30), 3


def main(xml: str, policy: str, out: str) -> None:
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(xml))
    mujoco.mj_resetDataKeyframe(model, data, 0)
    control, frames, axes = course.onnx_controller(policy, course.home_pose(Path(xml)))(), [], np.zeros(9)
    camera = mujoco.MjvCamera()
    camera.distance, camera.elevation, camera.azimuth = 1.25, -18, 125
    with mujoco.Renderer(model, 220, 400) as renderer:
        for step, name in enumerate(np.repeat(list(COMMANDS), STEPS)):
            mujoco.mju_quat2Mat(axes, data.qpos[3:7])
            readings = {"gyro": data.qvel[3:6], "gravity": -axes[6:], "command": np.array(COMMANDS[name])}
            data.ctrl[:] = control(readings | {"joint_position": data.qpos[7:], "joint_velocity": data.qvel[6:]})
            mujoco.mj_step(model, data, round(course.PERIOD / model.opt.timestep))
            if step % EVERY == 0:
                camera.lookat[:] = *data.qpos[:2], 0.2
                renderer.update_scene(data, camera)
                frames.append(Image.fromarray(renderer.render()))
                ImageDraw.Draw(frames[-1]).text(
                    (8, 6), f"command: {name}", "white", font_size=15, stroke_width=1, stroke_fill="black"
                )
    palette = frames[0].quantize(48)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(out, save_all=True, append_images=rest, duration=1000 * EVERY * course.PERIOD, loop=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
