"""Commands that write one file replace an earlier one of its kind, and nothing else."""

import pytest
from PIL import Image

from vft import client
from vft.common.errors import UserError
from vft.report.page import Reporter
from vft.report.page_file import write_page
from vft_trainer.decoding import marks

pytestmark = pytest.mark.slow


def test_a_page(job, tmp_path):
    page = Reporter(job.prepare().output).page()
    (file := tmp_path / "page.html").touch()
    for _ in range(2):
        write_page(file, page)
    file.write_text("<!doctype html>a user's")
    with pytest.raises(UserError, match="is not one of our pages"):
        write_page(file, page)
    assert file.read_text() == "<!doctype html>a user's"


def test_a_contact_sheet(job, tmp_path):
    Image.new("RGB", (8, 8)).save(sheet := tmp_path / "contact-sheet.png")
    own = sheet.read_bytes()
    assert client.check(job.file(), sheet=sheet).sheet is None
    assert sheet.read_bytes() == own
    sheet.unlink()
    assert client.check(job.file(), sheet=sheet).sheet == sheet
    assert [marks.is_someone_elses(sheet, kind) for kind in (marks.CONTACT_SHEET, marks.SAMPLE)] == [
        False,
        True,
    ]
