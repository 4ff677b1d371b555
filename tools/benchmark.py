"""Measures planner's speed, beside nuplan-devkit's if you have it installed. See docs/performance.md."""

import argparse
import importlib
import logging
import os
import sys
import tempfile
from pathlib import Path

# Each is a function in a module of `benchmarks`, imported when it runs, since only some need torch.
SECTIONS = {
    "rules": "simulation",
    "pdm": "simulation",
    "plans": "plans",
    "ml": "simulation",
    "adapter": "adapter",
    "commands": "simulation",
    "caching": "caching",
    "polylines": "polylines",
    "training": "training",
    "loader": "training",
    "cuda": "cuda",
    "agreement": "simulator",
    "simulator": "simulator",
    "simulator_memory": "simulator",
    "scale": "scale",
    "maps": "many_maps",
    "checkout": "checkout",
    "recipe": "recipe",
    "losses": "recipe",
    "gpu_check": "gpu_check",
}
USUAL = list(SECTIONS)[: list(SECTIONS).index("cuda") + 1]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def existing(text: str) -> Path:
    path = Path(text).expanduser().absolute()  # not resolved: a virtual environment's python is a link
    if not path.exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        help=f"any of {', '.join(SECTIONS)}; by default those up to cuda, or recipe if a checkout is given",
    )
    add("--peer-python", type=existing, help="an interpreter that imports nuplan, and tuplan_garage for pdm")
    add(
        "--peer-source", type=existing, action="append", default=[], help="a folder to add to its import path"
    )
    add("--checkout", type=existing, help="an earlier checkout of planner, to compare with")
    add(
        "--no-compile",
        dest="compiled",
        action="store_false",
        help="leave out what compiles, which takes minutes",
    )
    add(
        "--device", choices=["cpu", "cuda"], help="for recipe, losses and gpu_check (default: cuda, if found)"
    )
    add("--minutes", type=float, default=8, help="the time limit of gpu_check (default: 8)")
    add("--logs", type=existing, help="a folder of nuPlan logs to use in place of the generated towns")
    add("--maps", type=existing, help="their map folder")
    add(
        "--interaction",
        type=existing,
        help="INTERACTION's folder, for plans, simulator, simulator_memory and agreement",
    )
    add("--waymo", type=existing, help="a few Waymo scenarios, for plans, maps and simulator")
    add("--argoverse", type=existing, help="a few Argoverse scenarios, for maps")
    add("--policy", type=existing, help="a checkpoint to drive with in agreement, not a reckless rule")
    add("--real-batch", type=existing, help="a batch of the devkit's features, as .npz, for lanegcn_devkit")
    add("--work", type=Path, help="a folder for scratch files, which also keeps the generated towns")
    for name, default, text in (
        ("scenarios", 8, "scenarios to simulate"),
        ("samples", 200, "samples to cache, and batches to load"),
        ("batch-size", 16, "samples in a training step; recipe and cuda take eight times as many"),
        ("steps", 200, "training steps in losses, and a third of those in cuda"),
        ("repeats", 3, "timings to take the median of"),
        (
            "scale",
            1_000_000,
            "samples in scale and checkout; scenarios are a fiftieth of it in maps, a hundredth in simulator_memory",
        ),
    ):
        add(f"--{name}", type=positive, default=default, help=f"{text} (default: {default:,})")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"no section is called {unknown[0]}; choose from {', '.join(SECTIONS)}")
    if options.checkout and not (options.checkout / "tools/benchmarks/training.py").exists():
        parser.error(f"--checkout: {options.checkout} is not a checkout of planner")
    return options


def main() -> int:
    options = vars(parse_arguments())
    sections = options.pop("sections") or (["recipe"] if options["checkout"] else USUAL)
    python, sources, work = (options.pop(key) for key in ("peer_python", "peer_source", "work"))
    # One core. The numerical libraries read these as they are imported, and child processes inherit them.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    from benchmarks.bench import Bench
    from benchmarks.peer import Peer
    from benchmarks.table import HEADING, Failure

    from planner import InputError
    from planner.support.gpus import local_gpus

    if (device := options["device"]) != "cpu" and {"cuda", "recipe", "losses", "gpu_check"} & set(sections):
        options["device"] = "cuda" if local_gpus() else "cpu"
        if options["device"] == "cpu" and (device or "gpu_check" in sections):
            print("PyTorch finds no GPU, so nothing was run.", file=sys.stderr)
            return 2

    logging.getLogger("planner").setLevel(logging.ERROR)
    if work:
        work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        scratch = Path(folder).absolute()
        peer = Peer(python, sources, scratch) if python else None
        bench = Bench(towns=work.absolute() if work else scratch, scratch=scratch, peer=peer, **options)
        rows: list[object] = []
        try:
            for name in sections:
                for row in getattr(importlib.import_module(f"benchmarks.{SECTIONS[name]}"), name)(bench):
                    print(row if rows else f"{HEADING}\n{row}", flush=True)
                    rows.append(row)
        except InputError as error:
            print(error, file=sys.stderr)
            return 2
    return int(any(isinstance(row, Failure) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
