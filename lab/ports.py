import socket


class ReservedPort(socket.socket):
    """A socket that is bound but not listening. It reserves a port for a server, also across restarts."""

    def __init__(self) -> None:
        super().__init__()
        self.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.bind(("127.0.0.1", 0))
        self.number: int = self.getsockname()[1]
