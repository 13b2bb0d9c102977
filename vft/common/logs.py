"""Logging for every process."""

import logging
import sys

from vft.common.formatting import safe_to_show


class _SafeFormatter(logging.Formatter):
    """Redacts and escapes each line, since any library's may quote a URL or a file's name."""

    def format(self, record: logging.LogRecord) -> str:
        over_any_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        return over_any_bar + "\n".join(map(safe_to_show, super().format(record).split("\n")))


def log_to_stderr(prefix: str = "") -> None:
    """Logs our own lines from INFO up, and other libraries' from WARNING."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter(f"%(asctime)s {prefix}%(message)s", datefmt="%H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    for package in ("vft", "vft_operator", "vft_trainer", "__main__"):
        logging.getLogger(package).setLevel(logging.INFO)
