import logging
import sys


def log_to_stderr(prefix: str = "") -> None:
    """Our own lines from INFO up, and other libraries' from WARNING."""
    over_any_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    logging.basicConfig(format=f"{over_any_bar}%(asctime)s {prefix}%(message)s", datefmt="%H:%M:%S")
    for package in ("vft", "vft_operator", "vft_trainer", "__main__"):
        logging.getLogger(package).setLevel(logging.INFO)
