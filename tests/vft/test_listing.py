"""What `vft list` reads."""

import json

from tests.harness.stored_runs import StoredRun, command
from vft.runs import paths, summary
from vft.spec import Storage
from vft.store import open_store


def test_a_run_takes_a_few_requests_however_long_it_is_and_however_often_it_restarted(s3, proxy):
    bucket, storage = s3.new_bucket(), Storage(output="-", endpoint=s3.endpoint)
    for name in ("finished", "stopped"):
        stored = StoredRun(open_store(f"{bucket}/{name}", storage)).train(0.5, 0.25)
        for _ in range(5):
            stored.end_attempt()
        details = {
            "earlier_attempts": 5,
            "earlier_rank_seconds": 36000,
            "held_out": stored.steps[-1].held_out,
        }
        stored.finish(**details) if name == "finished" else stored.end_attempt(ending="stopped", **details)
    requests = []
    proxy.rule = lambda request: requests.append(request.path)
    runs = json.loads(command("list", bucket, "--json", "--endpoint", proxy.endpoint))["runs"]
    assert [(run["phase"], run["step"], run["heldOutLoss"], run["gpuHours"]) for run in runs] == [
        ("Succeeded", 2, 0.25, 12),
        ("Suspended", 2, 0.25, 12),
    ]
    assert len(requests) <= 3 + 4 * len(runs)
    assert not any(paths.METRICS in request for request in requests)


def test_the_list_agrees_with_the_status_where_attempts_carry_no_totals(tmp_path):
    def stored(name):
        return StoredRun(open_store(str(tmp_path / name))).train(0.5, 0.25, clips="training")

    outputs = [
        stored("a").output,
        stored("b").end_attempt(ending="stopped").end_attempt().output,
        stored("c").end_attempt(ending="diverged", failed=True).output,
        stored("d").end_attempt(total_steps=2).output,
        stored("e").finish().output,
    ]
    runs = json.loads(command("list", tmp_path, "--json"))["runs"]
    assert [(run["phase"], run["step"], run["heldOut"]) for run in runs] == [
        (status.phase, status.step, status.held_out) for status in map(summary.status_of, outputs)
    ]
    assert [run["phase"] for run in runs] == ["Pending", "Training", "Failed", "Sampling", "Succeeded"]
    assert [run["gpuHours"] for run in runs] == [0, 4, 2, 2, 2]
