import gc
import io
import json
import os
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The tests themselves fill the cores. Those that are about threads or workers ask for them.
os.environ.update(OMP_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1")
# Each full collection walks over all of PyTorch and transformers.
gc.set_threshold(50_000, 20, 100)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UNFADING_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("UNFADING_TEST_DATA"):
        pytest.skip("UNFADING_TEST_DATA does not name the folder of reference data")
    return Path(os.environ["UNFADING_TEST_DATA"])


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def is_refusal(self, *words):
        """Status 2, and one message that holds the words."""
        assert self.status == 2, self.out + self.err
        assert len(re.findall(r"\bError:", self.err)) == 1 and "Traceback" not in self.err
        assert all(word in self.err for word in words), self.err
        return True


@pytest.fixture
def cli(monkeypatch):
    """The real entry point, in this process. Text is split at spaces; other arguments are not."""
    from unfading.cli import main

    def call(*parts):
        words = [w for part in parts for w in (part.split() if isinstance(part, str) else [part])]
        words = [str(word[0] if isinstance(word, list) else word) for word in words]
        monkeypatch.setattr(sys, "argv", ["unfading", *words])
        monkeypatch.setattr("signal.signal", lambda *arguments: None)
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit:
            main()
        out.seek(0)
        return Outcome(exit.value.code, out.read(), err.getvalue())

    return call
