"""torchrun, with two differences: it ends with its supervisor, and a loopback gang listens there alone."""

import socket

from torch.distributed import TCPStore, run  # type: ignore[attr-defined]

from vft_trainer.supervisor.parent_death import end_with_parent

LOOPBACK = "127.0.0.1"


def listen_on_loopback(port: int) -> TCPStore:
    """Opens the rendezvous store. torchrun's own would take every interface, but it adopts this one."""
    listener = socket.create_server((LOOPBACK, port)).detach()
    return TCPStore(
        LOOPBACK, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener
    )


if __name__ == "__main__":
    end_with_parent()
    options = run.parse_args(None)
    if options.node_rank == 0 and options.master_addr == LOOPBACK:
        store = listen_on_loopback(options.master_port)
    run.run(options)
