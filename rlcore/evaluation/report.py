"""A run's report.html, made from its folder alone."""

from pathlib import Path

from rlcore.evaluation.page import Section, write_page
from rlcore.state import RunFolder
from rlcore.yaml_file import dump_yaml


def write_report(folder: RunFolder) -> Path:
    from rlcore.evaluation import plots  # matplotlib takes a second to import

    config, history, summary = folder.read_config(), folder.history(), folder.read_summary()
    sections = [
        Section("Learning curve", image=plots.learning_curve(history, summary["performance_bound"])),
        Section("Curriculum path", image=plots.curriculum_path(config, history)),
        Section("Config", text=dump_yaml(config.data()), folded=True),
    ]
    return write_page(folder.path, config.name, [summary["verdict"]], summary["bound_reached"], sections)
