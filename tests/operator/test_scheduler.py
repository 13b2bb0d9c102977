import asyncio
import threading
import time

from vft_operator import scheduler
from vft_operator.scheduler import Scheduler


def test_wakes_during_a_pass_make_one_more_and_a_stuck_pass_is_reported(monkeypatch):
    monkeypatch.setattr(scheduler, "_STUCK_SECONDS", 0)
    passes, release, key = [], threading.Event(), ("default", "harbour")

    def work(*run):
        passes.append(run)
        release.wait(10)

    async def scenario():
        runs = Scheduler(work, threads=4)
        runs.wake(key)
        while not passes:
            await asyncio.sleep(0.01)
        for _ in range(5):
            runs.wake(key)
        assert runs.stuck() == [key]
        release.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        assert runs.stuck() == []

    asyncio.run(scenario())
    assert passes == [key, key]


def test_a_change_does_not_wait_for_the_polls_before_it():
    passes, release = [], threading.Event()

    def work(namespace, name):
        passes.append(name)
        assert name != "0" or release.wait(10)

    async def scenario():
        runs = Scheduler(work, threads=1)
        for name in "0123":
            runs.poll(("default", name))
        await asyncio.sleep(0.1)
        runs.wake(("default", "3"))
        while "3" not in passes:
            await asyncio.sleep(0.01)
        release.set()
        while len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0.01)

    asyncio.run(scenario())
    assert passes == ["0", "3", "1", "2"]


def test_a_slow_poll_delays_the_next_poll_and_no_change(monkeypatch):
    monkeypatch.setattr(scheduler, "_PAUSE_OVER_POLL", 100_000)
    monkeypatch.setattr(scheduler, "_LONGEST_PAUSE_SECONDS", 1000)
    passes = []

    def work(namespace, name):
        time.sleep(0.01)
        passes.append(name)

    async def scenario():
        runs = Scheduler(work, threads=1)
        runs.poll(("default", "first"))
        runs.poll(("default", "second"))
        while not passes:
            await asyncio.sleep(0.01)
        for name in "abc":
            runs.wake(("default", name))
        while len(passes) < 4:
            await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(scenario(), 60))
    assert passes == ["first", "a", "b", "c"]
