import sys

import pytest
from tqdm import tqdm

from dbench.progress import progress_bar


def five_minutes_of_work(monkeypatch):
    monkeypatch.setattr("tqdm.std.time", lambda: now)
    now = 0.0
    with progress_bar("Preparing", 3000, " images") as bar:
        for tick in range(3000):
            now += 0.1
            bar.update()
            if tick % 1000 == 0:
                tqdm.write("A notice.", file=sys.stderr)


@pytest.mark.parametrize("is_screen", [False, True])
def test_a_log_file_gets_a_line_a_minute_and_a_screen_a_live_bar(is_screen, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_screen)
    five_minutes_of_work(monkeypatch)
    shown = capsys.readouterr().err
    if is_screen:
        assert shown.count("\r") > 1000
    else:
        lines = [line for line in shown.split("\n") if line not in ("A notice.", "")]
        assert 5 <= len(lines) <= 6
        assert all(line.startswith("Preparing: ") and line.isprintable() for line in lines)
        assert "[00:10<" in lines[0] and "3000/3000" in lines[-1]


def test_brief_work_shows_nothing(capsys):
    with progress_bar("Writing", 10, " rows") as bar:
        bar.update(10)
        tqdm.write("A notice.", file=sys.stderr)
    assert capsys.readouterr().err == "A notice.\n"
