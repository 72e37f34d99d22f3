"""`tapegrad devices --report`: one file, by a deadline, whatever a driver does."""

import os
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tapegrad import _core
from tapegrad._run.cli import main
from tapegrad._selftest import supervisor, survey

pytestmark = pytest.mark.slow


def part(title, *programs, weight=1):
    return supervisor.Part(title, weight, lambda seconds: [[sys.executable, "-c", each] for each in programs])


def test_a_crash_and_a_failure_lose_neither_their_output_nor_the_parts_after_them(tmp_path):
    path = tmp_path / "report.md"
    parts = [
        part("crash", "print('last words'); import os; os.abort()"),
        part("two", "print('fine')", "print('wrong'); exit(3)"),
        part("so far", f"print(open({str(path)!r}).read().count('not ' + 'run'), 'to go')"),
    ]
    assert not supervisor.supervise("heading", parts, path, 600)
    report = path.read_text(encoding="utf-8")
    assert all(text in report for text in ("last words", "| two | FAILED (status 3) |", "fine\n\nwrong", "1 to go"))
    assert "| so far | passed |" in report and f"| crash | {'FAILED' if os.name == 'nt' else 'CRASHED'}" in report
    assert supervisor.supervise("heading", parts[-1:], path, 600)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no process groups to end")
def test_a_hang_is_ended_with_its_children_and_keeps_to_its_share_of_the_time(tmp_path):
    path, lock = tmp_path / "report.md", tmp_path / "lock"
    hang = f"""if True:
        import fcntl, os, signal, time
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        fcntl.flock(held := open({str(lock)!r}, "w"), fcntl.LOCK_EX)
        os.fork()
        time.sleep(600)
    """
    supervisor.supervise("heading", [part("hang", hang), part("next", "", weight=599)], path, 600)
    assert all(row in path.read_text(encoding="utf-8") for row in ("| hang | out of time |", "| next | passed |"))
    with FileLock(lock, timeout=30):
        pass


def test_the_report_names_no_user_home_or_host(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/ada.l"))
    monkeypatch.setattr("getpass.getuser", lambda: "ada")
    monkeypatch.setattr("socket.gethostname", lambda: "Engine-2.example.org")
    said = f"{Path('/home/ada.l/x.py')} /mnt/ada_data ADA@engine-2 Engine-2.example.org adapter adam {Path.cwd()}"
    supervisor.supervise("heading", [part("names", f"print({said!r})")], tmp_path / "report.md", 600)
    wanted = f"{Path('~/x.py')} /mnt/<user>_data <user>@<host> <host> adapter adam <folder>"
    assert wanted in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_with_no_such_gpu_the_report_says_why(tmp_path, capsys):
    assert main(["devices", "--report", str(tmp_path / "report.md"), "--device", "gpu:99"]) == 1
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert report.count("FAILED") == 4 and ("there is no gpu:99" in report or "no GPU adapter" in report)
    assert main(["devices", "--report", str(tmp_path / "absent" / "report.md")]) == 1
    assert "absent" in capsys.readouterr().err


def test_a_gpu_is_not_failed_for_lacking_mixed_precision(gpu, tmp_path):
    if _core.gpu_facts(gpu)["cooperative"]:
        pytest.skip("the adapter has it")
    assert survey.write(survey.correctness(gpu)[-1:], tmp_path / "report.md", 600)
    assert "mixed precision | not for this GPU |" in (tmp_path / "report.md").read_text(encoding="utf-8")
