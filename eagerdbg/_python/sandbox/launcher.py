"""The program that puts itself under a supervisor, and then becomes the command in its arguments."""

import os
import socket
import sys

from eagerdbg._python.sandbox import seccomp


def main(channel_fd: str, *command: str) -> None:
    """Sends the supervisor its descriptor over the channel, or else the reason why there is none."""
    with socket.socket(fileno=int(channel_fd)) as channel:
        try:
            listener = seccomp.install()
        except OSError as error:
            channel.sendall(str(error.strerror).encode())
            return
        socket.send_fds(channel, [b"ready"], [listener])
        os.close(listener)
        if not channel.recv(1):
            return
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
