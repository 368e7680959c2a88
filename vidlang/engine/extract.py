"""Extraction on Ray Data: a pool of actors, each of which decodes, encodes and stores whole videos."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

from vidlang.corpus.jobs import Progress, Worker, WorkerSettings, tasks
from vidlang.engine.session import LOG_FILE, ray_session
from vidlang.errors import UserError, explain
from vidlang.features.cards import Card
from vidlang.features.devices import pick_device
from vidlang.features.runtime import converted
from vidlang.features.weights import fetch_weights
from vidlang.progress import bar

_ACTOR_BYTES = 600 << 20
_BACKBONE_BYTES = 600 << 20
_ACTORS_PER_GPU = 4  # one actor cannot decode fast enough to keep a GPU busy
_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class Placement:
    actors: int
    threads: int
    gpus: float = 0


def place(device: str, cpus: int, gpus: int, fit_in_memory: int, videos: int) -> Placement:
    """One actor per core, or a few per GPU. Spare cores become threads, so a single long video uses them all."""
    limit = {"cpu": cpus, "cuda": _ACTORS_PER_GPU * max(1, gpus), "mps": 2}[device]
    actors = max(1, min(limit, cpus, videos, fit_in_memory))
    share = 1 / -(-actors // gpus) if device == "cuda" and gpus else 0
    return Placement(actors, max(1, cpus // actors), int(share * 100) / 100)


class Actor:
    def __init__(self, settings: WorkerSettings, device: str, threads: int, driver_pid: int) -> None:
        self._worker = Worker(settings, device, threads)
        # The actors of a Ray that the driver started outlive it by a moment if it is killed.
        self._drivers = [process for process in psutil.Process().parents() if process.pid == driver_pid]

    def __call__(self, task: pa.Table) -> Iterator[dict[str, Any]]:
        unreported, reported = np.zeros(len(Progress._fields)), time.monotonic()
        try:
            for progress in self._worker.run(task, lambda: all(driver.is_running() for driver in self._drivers)):
                unreported += progress
                if time.monotonic() - reported > _REPORT_SECONDS:
                    yield _report(unreported)
                    unreported, reported = np.zeros(len(unreported)), time.monotonic()
        except (UserError, OSError) as error:  # as a row, or Ray would bury the message in a traceback
            yield _report(unreported, explain(error))
        else:
            yield _report(unreported)


def _report(progress: np.ndarray, error: str = "") -> dict[str, Any]:
    return {name: [value] for name, value in zip(Progress._fields, progress, strict=True)} | {"error": [error]}


def prepare(card: Card) -> None:
    """Download and convert a backbone: once, and with progress and errors in the user's sight."""
    if pick_device() == "cpu":
        converted(card, "visual")
    else:
        fetch_weights(card)


def run_jobs(jobs: pd.DataFrame, settings: WorkerSettings) -> None:
    device = pick_device()
    for i, card in enumerate(settings.cards):
        if (jobs["cards"].to_numpy() >> i & 1).any():
            prepare(card)
    with ray_session(settings.corpus):
        import ray

        resources = ray.cluster_resources()
        actor_bytes = _ACTOR_BYTES + _BACKBONE_BYTES * len(settings.cards)
        fit = psutil.virtual_memory().available * len(ray.nodes()) // actor_bytes
        placement = place(device, int(resources.get("CPU", 1)), int(resources.get("GPU", 0)), fit, len(jobs))
        try:
            _follow(_dataset(jobs, settings, device, placement), jobs)
        except ray.exceptions.RayError as error:
            raise UserError(
                f"A worker failed: {str(error).strip().splitlines()[-1]} Finished videos are stored, so the same "
                f"command goes on from here. The details are in {settings.corpus / LOG_FILE}."
            ) from error


def _dataset(jobs: pd.DataFrame, settings: WorkerSettings, device: str, placement: Placement) -> Any:
    import ray

    dataset = ray.data.from_arrow(tasks(jobs, placement.actors))
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # so that each report is passed on at once
    return dataset.map_batches(
        Actor,
        fn_constructor_args=(settings, device, placement.threads, os.getpid()),
        batch_format="pyarrow",
        # With a queue at each actor, one could hold two long videos while another stands idle.
        compute=ray.data.ActorPoolStrategy(size=placement.actors, max_tasks_in_flight_per_actor=1),
        num_cpus=1,
        num_gpus=placement.gpus,
        max_restarts=3,
        max_task_retries=3,
    )


def _follow(dataset: Any, jobs: pd.DataFrame) -> None:
    """Run the data set. The time left is judged by the files' sizes, since lengths are not known beforehand."""
    seconds = videos = 0.0
    layout = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]"
    with bar("extract", max(1, jobs["size"].sum()), "B", bar_format=layout) as progress:
        for reports in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for report in reports.to_pylist():
                if report["error"]:
                    raise UserError(report["error"])
                seconds, videos = seconds + report["seconds"], min(len(jobs), videos + report["videos"])
                rate = seconds / max(progress.format_dict["elapsed"], 1e-3)
                progress.set_postfix_str(f"{videos:,.0f}/{len(jobs):,} videos, {rate:.1f}x real time", refresh=False)
                progress.update(min(report["size"], progress.total - progress.n))
