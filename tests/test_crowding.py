"""Giving way to other programs. benchmarks/crowded.py measures it."""

import contextlib
import os
import subprocess
import sys
import threading

import psutil
import pytest
import torch
from helpers import wait_until

from pixelplay._system import crowding
from pixelplay._system.crowding import Usage, idle_team, is_crowded, usage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs GNU OpenMP")


@pytest.mark.parametrize(
    ("busy", "ours", "spare_cores", "crowded"),
    [(4.0, 3.9, 0, False), (4.0, 2.0, 0, True), (6.0, 4.0, 1, False), (8.0, 4.0, 1, True)],
)
def test_only_other_programs_on_the_cores_that_we_need_crowd(busy, ours, spare_cores, crowded):
    assert is_crowded(Usage(10, 50, 5), Usage(12, 50 + busy, 5 + ours), spare_cores) == crowded


def test_a_child_is_not_another_program_even_once_it_has_ended():
    cores = os.sched_getaffinity(0)
    work = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    before = usage(cores)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", work], **pipes) as child:
        child.stdout.readline()
        assert usage(cores).ours - before.ours > 0.2
        child.communicate(b"\n")
    assert usage(cores).ours - before.ours > 0.2


def test_the_idle_team_leaves_arithmetic_alone_and_ends():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    numbers = torch.rand(1_000_000)
    torch.set_num_threads(2)
    try:
        total, before = numbers.sum(), threads()
        with idle_team(3):
            wait_until(lambda: len(threads() - before) == 3)
            assert torch.get_num_threads() == 2
            assert numbers.sum() == total
        wait_until(lambda: not threads() - before)
    finally:
        torch.set_num_threads(1)


def test_threads_sleep_for_just_as_long_as_the_crowd_stays(monkeypatch):
    events = []

    @contextlib.contextmanager
    def team(size):
        events.append(f"team of {size}")
        yield
        events.append("no team")

    def usages():
        for second, others in enumerate([0, 0, 1, 2, 2, 2]):
            events.append(second)
            yield Usage(second, second + others, second)

    monkeypatch.setattr(crowding, "idle_team", team)
    crowding.follow(usages(), cores=2, spare_cores=0)
    assert events == [0, 1, 2, "team of 2", 3, 4, "no team", 5]


def test_hidden_processes_end_the_watch_quietly(monkeypatch):
    def refuse(*_, **__):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "children", refuse)
    assert list(crowding.readings(os.sched_getaffinity(0), threading.Event())) == []


@pytest.mark.parametrize("line", ["cpu8 0 0 0 0 0 0 0 0 0 0", "cpu0 5 0 5 90 0 0 0 0 0 0"])
def test_a_container_that_hides_idle_time_is_not_taken_for_crowded(line, tmp_path, monkeypatch):
    (tmp_path / "stat").write_text(line)
    monkeypatch.setattr(crowding, "_STAT", tmp_path / "stat")
    assert list(crowding.readings({8}, threading.Event())) == []


def test_the_watch_ends_with_its_block(monkeypatch):
    monkeypatch.setattr(crowding, "_can_give_way", lambda: True)
    before = set(threading.enumerate())
    with crowding.giving_way(threads=2, helpers=0):
        assert set(threading.enumerate()) - before
    wait_until(lambda: not set(threading.enumerate()) - before)
