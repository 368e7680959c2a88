"""Training on Ray Train."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vidlang.engine.session import LOG_FILE, ray_session
from vidlang.errors import UserError, explain
from vidlang.features.devices import pick_device
from vidlang.models.folder import read_log
from vidlang.progress import bar
from vidlang.training.job import Job


def _work(config: dict) -> str:
    """Runs on the worker. Returns the message of an error that the user can mend, or nothing."""
    import torch

    from vidlang.training.loop import train

    torch.set_num_threads(config["threads"])
    try:
        train(config["job"], config["device"])
    except (UserError, OSError) as error:
        return explain(error, config["job"].folder)
    return ""


def run_job(job: Job) -> None:
    device, corpus = pick_device(), job.train.corpus.path
    with ray_session(corpus), TemporaryDirectory(dir=(corpus / LOG_FILE).parent) as storage, _following(job):
        import ray

        # Not TorchTrainer: it opens a process group even for one worker, and its store listens beyond loopback.
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        cores = max(int(node["Resources"].get("CPU", 1)) for node in ray.nodes() if node["Alive"])
        use_gpu = device == "cuda" and "GPU" in ray.cluster_resources()
        trainer = DataParallelTrainer(
            _work,
            train_loop_config={"job": job, "device": device, "threads": cores},
            scaling_config=ray.train.ScalingConfig(num_workers=1, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(name=job.folder.name, storage_path=storage),
        )
        # Ray Train's own answer to Ctrl-C takes ten seconds and then exits the caller's program.
        controllers: list[Any] = []
        trainer._register_sigint_handler = controllers.append  # type: ignore[method-assign, assignment]
        try:
            message = trainer.fit().return_value  # type: ignore[attr-defined]  # Ray annotates the old Result
        except ray.train.TrainingFailedError as error:
            message = (
                f"The trainer failed: {str(error).strip().splitlines()[-1]} The same command resumes from the last "
                f"checkpoint. The details are in {corpus / LOG_FILE}."
            )
        except KeyboardInterrupt:
            for controller in controllers:
                ray.kill(controller)
            raise
    if message:
        raise UserError(message)


@contextmanager
def _following(job: Job) -> Iterator[None]:
    """Show the progress that the worker writes to the model's log."""
    stop = threading.Event()

    def follow() -> None:
        with bar("train", job.steps, "steps", initial=_last_line(job.folder)["step"]) as progress:
            stopped = False
            while not stopped:
                stopped = stop.wait(0.5)
                line = _last_line(job.folder)
                progress.set_postfix(line["losses"], refresh=False)
                progress.update(line["step"] - progress.n)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _last_line(folder: Path) -> dict:
    return (read_log(folder, tail_bytes=4096) or [{"step": 0, "losses": {}}])[-1]
