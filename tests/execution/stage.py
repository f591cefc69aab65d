"""Commands on the puppet plugin, in this process or in real ones."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

from dbench.cli.main import main
from dbench.execution.jobs import Job
from dbench.execution.status import run_statuses
from dbench.training import checkpoints

PLUGIN = Path(__file__).with_name("puppet.py")
STEPS = 20
ALL_STEPS = list(range(1, STEPS + 1))
# Only a fault takes this long, however loaded the machine.
PATIENCE_SECONDS = 400


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


class Command:
    """A real `dbench` process, which leads its own process group."""

    def __init__(self, words, **options):
        self.process = subprocess.Popen(
            words,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            env=os.environ | {"PYTHONPATH": str(PLUGIN.parents[2])},  # for the plugin's cues
            **options,
        )
        self.pid = self.process.pid

    def finish(self):
        """(status, output, errors). Workers share its stderr, so this returns only once none is left."""
        output, errors = self.process.communicate(timeout=PATIENCE_SECONDS)
        return self.process.returncode, output, errors

    def read_until(self, text):
        assert any(text in line for line in self.process.stderr)

    def kill(self):
        if not self.process.stderr.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.process.communicate()


class Stage:
    def __init__(self, folder):
        self.folder, self.out, self.commands = folder, folder / "results", []
        self.settings = ["--bind", "puppet.weight=3"]

    def arguments(self, *flags):
        request = "run --model puppet --dataset specks --protocol smoke --metrics fickle --device cpu"
        settings = [*map(str, self.settings), "--checkpoint-seconds", "0"]
        return [
            *request.split(),
            *settings,
            "--plugin",
            str(PLUGIN),
            "--out",
            str(self.out),
            *map(str, flags),
        ]

    def serially(self, *flags):
        """With no worker, as for code that was defined in a notebook."""
        with mock.patch.object(Job, "plugins", return_value=None):
            return self.on_workers(*flags)

    def on_workers(self, *flags):
        return main(self.arguments("--jobs", 1, *flags))

    def start(self, *flags, prefix=(), **options):
        words = [*prefix, sys.executable, "-m", "dbench", *self.arguments("--jobs", 1, *flags)]
        self.commands.append(Command(words, **options))
        return self.commands[-1]

    def cue(self, name, action):
        (self.folder / f"{name}.waiting").unlink(missing_ok=True)
        (self.folder / name).write_text(action)

    def clear(self, name):
        (self.folder / name).unlink()

    def waiter(self, name):
        """The id of the process that has come to wait at that cue."""

        def arrived():
            assert not self.commands or self.commands[-1].process.poll() is None, self.commands[-1].finish()
            return self.log(f"{name}.waiting")

        return wait_until(arrived)[-1]

    def log(self, name):
        path = self.folder / name
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def steps(self, seed):
        return self.log(f"seed-{seed}.steps")

    def run(self, seed):
        (folder,) = self.out.glob(f"*/*/*/seed-{seed}")
        return folder

    def record(self, seed):
        return json.loads((self.run(seed) / "result.json").read_text())

    def weights(self, seed):
        return checkpoints.load(self.run(seed) / "weights.pt")

    def result(self, seed):
        """All that must not depend on how the seed was executed."""
        weights = self.weights(seed)["model"]
        record = self.record(seed)
        assert record["status"] == "ok"
        exact = {name: value.numpy().tobytes() for name, value in weights.items()}
        return record["id"], record["scores"], exact, (self.run(seed) / "history.csv").read_text()

    def files(self, seed):
        paths = filter(Path.is_file, self.run(seed).rglob("*"))
        return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

    def states(self):
        return [run.state for run in run_statuses([self.out])]
