"""One SSH connection, through whatever lies between, that runs shell scripts."""

import logging
import os
import select
import shlex
import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress

import paramiko

from nightring.errors import UserError
from nightring.remote.config import Target
from nightring.remote.hostkeys import KnownHost
from nightring.remote.login import log_in

Sink = Callable[[bytes], object]
_BROKEN = (OSError, EOFError, paramiko.SSHException)

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints tracebacks


class ConnectionFailed(UserError):
    """The network's fault, so that another try may succeed."""


class Connection:
    def __init__(self, target: Target) -> None:
        self.target = target
        with ExitStack() as stack:
            self._transport = _connect(target, stack)
            self.close = stack.pop_all().close

    def run(self, script: str, out: Sink, err: Sink) -> int:
        """Run `script` in sh, passing on its output as it comes, and return its exit status.

        The script goes in on stdin: `ps` does not show it, and the user's shell may be any.
        """
        mark = f"nightring-{os.urandom(4).hex()}"
        stdout = _After(f"{mark}\n".encode(), out)
        try:
            channel = self._session()
            channel.exec_command("sh")
            channel.sendall(
                f"{{ echo {mark}\n{script}\n}} </dev/null\n".encode(errors="surrogateescape")
            )
            channel.shutdown_write()
        except _BROKEN as error:
            raise self._lost() from error
        with channel:
            while True:
                # Asked first, as nothing arrives after it.
                ended = channel.closed or (channel.eof_received and channel.exit_status_ready())
                if channel.recv_ready() or channel.recv_stderr_ready():
                    if channel.recv_ready():
                        stdout(channel.recv(1 << 20))
                    if channel.recv_stderr_ready():
                        err(channel.recv_stderr(1 << 20))
                elif ended:
                    break
                else:
                    self._wait(channel)
            status = channel.recv_exit_status()
        if status < 0:
            raise self._lost()
        if stdout.before is not None:
            said = stdout.before.decode(errors="replace").strip()
            raise UserError(f"{self.target.alias} let us in, but runs no commands. {said}")
        return status

    def read(self, script: str) -> tuple[int, bytes, str]:
        """The exit status, stdout and stderr of `script`."""
        out, err = bytearray(), bytearray()
        status = self.run(script, out.extend, err.extend)
        return status, bytes(out), err.decode(errors="replace").strip()

    def _session(self) -> paramiko.Channel:
        patience = self.target.alive_interval * self.target.alive_count
        channel = self._transport.open_session(timeout=patience)
        channel.settimeout(patience)
        return channel

    def _wait(self, channel: paramiko.Channel) -> None:
        """Wait for news. If none comes, make the host answer: paramiko's keepalive does not."""
        interval = self.target.alive_interval
        if channel.eof_received:
            news = channel.status_event.wait(interval)
        else:
            news = bool(select.select([channel], [], [], interval)[0])
        if not news:
            try:
                with suppress(paramiko.ChannelException):  # a refusal is an answer too
                    self._session().close()
            except _BROKEN as error:
                raise self._lost() from error

    def _lost(self) -> ConnectionFailed:
        return ConnectionFailed(f"the connection to {self.target.alias} was lost.")


class _After:
    """Passes on what follows `mark`, and so drops what a chatty ~/.bashrc prints."""

    def __init__(self, mark: bytes, sink: Sink) -> None:
        self.mark, self.sink = mark, sink
        self.before: bytes | None = b""

    def __call__(self, data: bytes) -> None:
        if self.before is not None:
            before, found, data = (self.before + data).partition(self.mark)
            self.before = None if found else before
        if data:
            self.sink(data)


def _connect(target: Target, stack: ExitStack) -> paramiko.Transport:
    known = KnownHost(target)
    try:
        transport = stack.enter_context(paramiko.Transport(_dial(target, stack)))
        options = transport.get_security_options()
        options.key_types = known.prefer(tuple(options.key_types))
        transport.banner_timeout = target.connect_timeout
        transport.auth_timeout = 300  # someone may have to touch a key or read a code
        transport.start_client(timeout=target.connect_timeout)
        known.check(transport.get_remote_server_key())
        log_in(transport, target)
    except _BROKEN as error:
        reason = getattr(error, "strerror", None) or str(error) or "the connection was closed"
        raise ConnectionFailed(
            f"cannot reach {target.alias} ({target.hostname} port {target.port}): {reason}. "
            f"Check that `{shlex.join(target.ssh)}` works."
        ) from None
    return transport


def _dial(target: Target, stack: ExitStack) -> socket.socket | paramiko.Channel:
    address = (target.hostname, target.port)
    if target.jump:
        return _connect(target.jump, stack).open_channel(
            "direct-tcpip", address, ("127.0.0.1", 0), timeout=target.connect_timeout
        )
    if not target.proxy_command:
        return socket.create_connection(address, target.connect_timeout)
    # paramiko.ProxyCommand has no shell, hides the command's errors, and spins once it has ended.
    ours, theirs = socket.socketpair()
    with theirs:
        proxy = subprocess.Popen(
            f"exec {target.proxy_command}",
            shell=True,
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
        )
    stack.enter_context(proxy)
    stack.callback(proxy.kill)
    return ours
