import os
import subprocess
import sys
from pathlib import Path

import pytest

from didh_ros import Dehazer
from didh_ros.backends import selection

ROOT = Path(__file__).parent.parent
# On a busy machine, PyTorch's threads busy-wait for each other, which slows tests tenfold.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # These start a node or a command, or compile a polarization model.
        if {"ros", "didh", "python"} & {*item.fixturenames} or "imx250" in item.name:
            item.add_marker(pytest.mark.slow)
    if unavailable_reason := selection.get_gpu_unavailable_reason():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason=unavailable_reason))


def _fail_if_skipped(report, path):
    """In CI everything is installed, so a skip there hides a broken install."""
    is_exempt = "test_on_gpu" in path or "launch_ros" in str(report.longrepr)
    if report.skipped and os.environ.get("DIDH_NO_SKIPS") and not is_exempt:
        report.outcome, report.longrepr = "failed", f"{path} may not skip: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.nodeid)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.nodeid)


@pytest.fixture(autouse=True, scope="session")
def _shared_cache(tmp_path_factory):
    """Each model is compiled once for all tests and their subprocesses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIDH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DIDH_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def dehazer():
    return Dehazer(backend="cpu")


@pytest.fixture
def python(tmp_path):
    """Return a function that runs a Python subprocess in the test's directory."""

    def run(*arguments, status=0, **options):
        paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )
        assert process.returncode == status, process.stdout + process.stderr
        assert "Traceback" not in process.stderr, process.stderr
        return process

    return run


@pytest.fixture
def didh(tmp_path, monkeypatch, capsys, caplog):
    """Return a function that runs the `didh` command in-process and returns its output."""
    from didh_ros import cli

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)

    def run(*arguments, status=0):
        caplog.clear()
        try:
            exit_status = cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            exit_status = stop.code
        output = "".join(capsys.readouterr()) + caplog.text
        assert exit_status == status, output
        return output

    return run
