import logging


def log_to_stderr(prefix: str = "") -> None:
    """Our own lines from INFO up, and other libraries' from WARNING."""
    logging.basicConfig(format=f"%(asctime)s {prefix}%(message)s", datefmt="%H:%M:%S")
    for package in ("vft", "vft_operator", "vft_trainer", "__main__"):
        logging.getLogger(package).setLevel(logging.INFO)
