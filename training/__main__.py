"""`python -m training`: adapt, train, evaluate, export, ablate, sweep and pack."""

from __future__ import annotations

import argparse
import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from didh_ros.detection import parse_labels
from didh_ros.errors import ModelError
from didh_ros.evaluation import tables
from didh_ros.networks.export import write_model
from didh_ros.settings import PRESET
from didh_ros.system.commands import Options, add_command
from didh_ros.system.files import check_overwrite
from didh_ros.system.memory import configure_allocator
from training.ablation import run_ablation
from training.adapt.run import AdaptInputs, adapt_model
from training.card import format_scores
from training.checkpoint import load_checkpoint, load_trained_network, resolve_model_path
from training.data.pack import pack_data
from training.dolp_sweep import run_dolp_sweep
from training.export import export_model
from training.loop import train_model
from training.recipe import load_recipe
from training.request import TrainingRequest


def run_adapt(options: Options) -> int:
    """Fine-tune a model on your recordings, through your detector. The same command resumes."""
    inputs = AdaptInputs(
        options.fog,
        options.clear,
        options.detector,
        options.teacher,
        options.boxes,
        options.topic,
        options.start_from,
        parse_labels(options.labels),
    )
    print(adapt_model(inputs, options.run_path, options.set, options.workers, options.preset))
    print(f"wrote {options.run_path / 'model'}")
    return 0


def run_train(options: Options) -> int:
    """Train a model. The same command resumes an interrupted run."""
    if options.resume:
        for name in ("set", "pairs", "clear", "detector", "labels"):
            if getattr(options, name):
                raise ValueError(f"--resume uses the run's stored settings: remove --{name}")
        recipe = load_checkpoint(options.run_path)[0]
    else:
        recipe = TrainingRequest(
            options.config,
            options.set,
            options.data is not None,
            options.pairs,
            options.clear,
            options.start_from,
            options.detector,
            parse_labels(options.labels),
        ).build_recipe()
    data_root = options.data or Path()
    train_model(recipe, data_root, options.run_path, options.start_from, options.workers)
    return 0


def run_evaluate(options: Options) -> int:
    """Score a run with `didh bench`, which receives the arguments after RUN."""
    network, config = load_trained_network(options.run_path)
    with tempfile.TemporaryDirectory() as directory:
        write_model(network, config, Path(directory))
        command = [sys.executable, "-m", "didh_ros", "bench", "--only", "quality"]
        model_options = [f"--model={directory}", f"--camera={config.camera}"]
        return subprocess.run([*command, *options.arguments, *model_options]).returncode


def run_export(options: Options) -> int:
    """Write a run or a model as a model directory with its card, for `model:=`."""
    for input_path in filter(None, (options.run_path, options.rgb)):
        check_overwrite(input_path, options.model, options.overwrite)
    scores = [format_scores(json.loads(path.read_bytes())) for path in options.scores]
    card_recipe = load_recipe(options.card) if options.card else None
    export_model(options.run_path, options.model, scores, card_recipe, options.rgb)
    print(f"wrote {options.model}")
    return 0


def run_ablate(options: Options) -> int:
    """Compare GLDA and the discriminators, for equal steps from trained weights."""
    request = TrainingRequest(
        options.config,
        [f"steps={options.steps}", *options.set],
        has_data=True,
        start_from=options.start_from,
        detector=options.detector,
        class_names=parse_labels(options.labels),
    )
    rows = run_ablation(request, options.data, options.output_directory, options.report_on)
    print(tables.format_markdown(tables.build_table("Ablation", rows)))
    return 0


def run_sweep(options: Options) -> int:
    """Score a colour polarization model and its baselines at each simulated airlight DoLP."""
    rows = run_dolp_sweep(options.scenes, options.model)
    print(tables.format_markdown(tables.build_table("Sweep", rows)))
    return 0


def run_pack(options: Options) -> int:
    """Write a smaller copy of a data directory, for transfer to a GPU machine."""
    check_overwrite(options.data, options.output_directory, overwrite=False)
    detection = {"detector": options.detector, "class_names": parse_labels(options.labels)}
    recipe = load_recipe(options.config).merge_settings(detection=detection)
    byte_count = pack_data(options.data, options.output_directory, recipe, options.max_side)
    print(f"wrote {byte_count / 2**20:.0f} MiB to {options.output_directory}")
    return 0


def _add_detector_arguments(parser: argparse.ArgumentParser, required: bool = False) -> None:
    add = parser.add_argument
    add("--detector", default="", required=required, help="FILE.onnx, or FILE.py:FACTORY.")
    add("--labels", default="", help="Its class names, with commas or as a .txt file, if needed.")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command."""
    parser = argparse.ArgumentParser(prog="python -m training")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    directories: dict[str, Any] = {"type": Path, "metavar": "DIRECTORY", **repeatable}
    overrides: dict[str, Any] = {"metavar": "NAME=VALUE", **repeatable}
    recordings: dict[str, Any] = {"type": Path, "nargs": "+", "action": "extend", "required": True}
    model: dict[str, Any] = {"type": resolve_model_path, "metavar": "MODEL"}
    model_help = "A shipped model's name, a model's directory, or a run."
    workers_help = "The number of processes that create samples."

    command = add_command(commands, "adapt", run_adapt)
    _add_detector_arguments(command, required=True)
    add = command.add_argument
    add("run_path", metavar="RUN", type=Path, help="A new directory. The result is RUN/model.")
    add("--fog", metavar="SOURCE", help="Bags, videos or image directories of fog.", **recordings)
    add("--clear", metavar="SOURCE", help="The same, of clear weather.", **recordings)
    add("--boxes", type=Path, metavar="COCO.json", help="Default: boxes.json in a --fog directory.")
    add("--teacher", default="", help="Labels the fog that has no boxes. Default: --detector.")
    add("--topic", help="In a bag, only this camera. Repeatable.", **repeatable)
    add("--start-from", default="", metavar="MODEL", help="`rgb` (default), `open` or a directory.")
    preset_help = "The preset to score. Default: `accurate`, if the model has it."
    add("--preset", default=PRESET.default, choices=PRESET.choices, help=preset_help)
    add("--set", help="Such as steps=2000.", **overrides)
    add("--workers", type=int, default=0, help=workers_help)

    command = add_command(commands, "train", run_train)
    _add_detector_arguments(command)
    add = command.add_argument
    add("run_path", metavar="RUN", type=Path, help="For checkpoints and TensorBoard logs.")
    add("--config", default="default", help="A name in training/configs, or a YAML file.")
    add("--data", type=Path, help="The root of the configuration's sources.")
    add("--pairs", help="Your own hazy and clear pairs. Repeatable.", **directories)
    add("--clear", help="Your own clear images. Repeatable.", **directories)
    add("--start-from", help=model_help, **model)
    add("--set", help="Such as steps=500.", **overrides)
    add("--resume", action="store_true", help="Resume with the settings stored in RUN.")
    add("--workers", type=int, default=0, help=workers_help)

    add = add_command(commands, "evaluate", run_evaluate).add_argument
    add("run_path", metavar="RUN", type=Path)
    add("arguments", nargs=argparse.REMAINDER, metavar="SOURCE ...")

    add = add_command(commands, "export", run_export).add_argument
    add("run_path", metavar="RUN", type=Path, help="A run, a checkpoint or a model's directory.")
    add("model", metavar="MODEL", type=Path, help="The output directory.")
    add("--scores", type=Path, nargs="+", default=[], metavar="JSON", help="From `evaluate`.")
    add("--card", metavar="CONFIG", help="Take the terms, credits and known failures from here.")
    add("--rgb", help="Build this RGB model into a polarization model.", **model)
    add("--overwrite", action="store_true")

    command = add_command(commands, "ablate", run_ablate)
    _add_detector_arguments(command)
    add = command.add_argument
    add("output_directory", metavar="DIRECTORY", type=Path)
    add("--config", default="default")
    add("--data", type=Path, required=True)
    add("--start-from", default="rgb", help=model_help, **model)
    add("--report-on", type=Path, nargs="+", default=[], help="Pairs, or images with boxes.")
    add("--steps", type=int, default=600, help="For each variant.")
    add("--set", help="For every variant.", **overrides)

    add = add_command(commands, "sweep", run_sweep).add_argument
    add("scenes", metavar="DIRECTORY", type=Path, help="Clear images/, with CamVid-style classes/.")
    add("--model", default="", help="Default: the shipped model.")

    command = add_command(commands, "pack", run_pack)
    _add_detector_arguments(command)
    add = command.add_argument
    add("data", metavar="DATA", type=Path)
    add("output_directory", metavar="OUT", type=Path)
    add("--config", default="default", help="With --detector, its unlabelled fog gets boxes.")
    add("--max-side", type=int, default=640, help="The longer side of each JPEG. Default: 640.")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (by default `sys.argv`), and return its exit status."""
    logging.basicConfig(format="training: %(message)s")
    try:
        options = build_parser().parse_args(arguments)
        return options.run(options)
    except KeyboardInterrupt:
        print("interrupted: the same command resumes from the last checkpoint", file=sys.stderr)
        return 130
    except (ValueError, OSError, ImportError, ModelError) as error:
        print(f"training: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    configure_allocator()
    sys.exit(main())
