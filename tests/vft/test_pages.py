"""What a comparison sets side by side, and where the pages' links lead."""

import html
import re
from urllib.parse import unquote

import pytest

from tests.harness.stored_runs import MEASURE, StoredRun, command, contents
from tests.harness.stored_sweeps import store_sweep
from vft import client
from vft.protocol.stages import Evaluation
from vft.report.page import Reporter
from vft.runs import history, paths, record_files
from vft.runs.manifests import RenderedSample, SamplesManifest, StoredFile
from vft.runs.run_record import Ancestor
from vft.spec import Storage
from vft.store import open_store


def with_a_sample(output, content):
    stored = StoredRun(output, validation={"prompts": [{"text": "a ferry"}]}).train(0.5).end_attempt()
    validation, folder = stored.run.spec.validation, paths.samples(1)
    files = {"000.mp4": content, "previews/000.mp4": b"small"}
    file, preview = (StoredFile.of_content(data, path) for path, data in files.items())
    for path, data in files.items():
        output.write(f"{folder}/{path}", data)
    sample = RenderedSample(prompt=validation.grid[0][0], file=file, preview=preview)
    manifest = SamplesManifest(step=1, rendering=validation.rendering, samples=[sample])
    output.write(f"{folder}/{paths.MANIFEST}", record_files.to_json(manifest))
    return output


def links(page):
    return [html.unescape(link) for link in re.findall(r'<a href="([^"]*)"', page)]


def linked_contents(file):
    return [(file.parent / unquote(link)).read_bytes() for link in links(file.read_text())]


def section(page, name):
    return page.partition(f'<section id="{name}"')[2].partition("</section>")[0]


def test_a_page_links_to_the_files_of_a_run_in_a_folder_whatever_its_name(tmp_path):
    output = with_a_sample(open_store(str(tmp_path / 'javascript:a #1?"é%41')), b"full")
    assert links(Reporter(output).page().decode()) == ["samples/step-00000001/000.mp4"]
    page = client.open_run(output.local_path("")).report(tmp_path / "page.html")
    assert linked_contents(page) == [b"full"]
    assert not set(links(page.read_text())[0]) & set(':#?"')
    assert not (tmp_path / "page-samples").exists()


def test_files_in_s3_are_copied_beside_the_page_which_names_no_endpoint_or_key(s3, tmp_path, caplog):
    bucket, storage = s3.new_bucket(), Storage(output="-", endpoint=s3.endpoint)
    outputs = [with_a_sample(open_store(f"{bucket}/{name}", storage), name.encode()) for name in "ab"]
    page, copies = tmp_path / "here/both.html", tmp_path / "here/both-samples"
    page.parent.mkdir()
    compare = ["compare", f"{bucket}/a", f"{bucket}/b", "--endpoint", s3.endpoint, "-f", page]
    command(*compare, "--no-full-size")
    assert (links(page.read_text()), copies.exists()) == ([], False)
    page.write_text("a user's")
    assert ("is not one of our pages" in command(*compare), copies.exists()) == (True, False)
    page.unlink()

    outputs[1].write(f"{paths.samples(1)}/000.mp4", b"damaged")
    command(*compare)
    assert "does not match the checksum" in caplog.text
    assert list(contents(copies).values()) == [b"a"]
    outputs[1].write(f"{paths.samples(1)}/000.mp4", b"b")
    command(*compare)
    assert not any(secret in page.read_text() for secret in (s3.endpoint, "X-Amz"))
    assert linked_contents(page.parent.rename(tmp_path / "sent") / page.name) == [b"a", b"b"]


def test_each_set_has_a_chart_and_only_losses_of_one_measure_share_the_main_one(tmp_path):
    first = StoredRun(open_store(str(tmp_path / "first")), data={"source": "./clips/"}).train(0.5, 0.4)
    parent = Ancestor(id=first.end_attempt().run.id, output=first.output.url(), step=2, relation="fork")
    sets = {"source": None, "sets": [{"source": "clips"}, {"source": "stills"}]}
    grown = StoredRun(open_store(str(tmp_path / "grown")), data=sets).train(0.5, 0.4)
    grown.write_run(grown.run.but(lineage=[parent]))
    grown.train(0.9, 0.8, 0.7, measure=MEASURE.but(examples="more")).end_attempt()
    by_set = {"clips": Evaluation(loss=0.3, clips="heldOut"), "stills": Evaluation(loss=1, clips="training")}
    steps = [*grown.steps[:2], *(step.but(held_out_by_set=by_set) for step in grown.steps[2:])]
    grown.output.write(paths.METRICS, history.to_lines(steps))
    page = client.compare([tmp_path / "first", tmp_path / "grown"], tmp_path / "page.html").file.read_text()

    def lines_by_chart(name):
        """Each line's class, and its number of points."""
        line = r'<g class="([^"]*)">\s*<polyline points="([^"]*)"'
        charts = section(page, name).split("<svg")[1:]
        return [{run: len(points.split()) for run, points in re.findall(line, chart)} for chart in charts]

    assert lines_by_chart("evaluation") == [{"c0": 2, "c1": 1}, {"c1": 3}]
    assert lines_by_chart("sets") == [{"c0": 2, "c1 dashed": 3}, {"c1 dashed": 3}]
    assert re.findall("<h3>(.*)</h3><p>(.*?)</p>", section(page, "sets")) == [
        ("Set clips", "On held-out clips."),
        ("Set stills", "On fixed training clips."),
    ]


def test_a_sweep_is_compared_by_its_best_trials(tmp_path):
    store_sweep(open_store(str(tmp_path / "rates")), [1 - seed / 20 for seed in range(11)], unscanned=1)
    page = client.compare([tmp_path / "rates"], tmp_path / "page.html").file.read_text()
    assert re.findall(r">trial-(\d+)<", section(page, "runs")) == list(map(str, range(10, 0, -1)))
    assert "has 1 more" in page
    store_sweep(open_store(str(tmp_path / "new")), [], unscanned=1)
    with pytest.raises(client.UserError, match="has no trial to compare yet"):
        client.compare([tmp_path / "new"], tmp_path / "page.html")
