"""Reaching a real sshd: host keys, ways of logging in, proxies, and connections that fail."""

import dataclasses
import getpass
import re
import shlex
import subprocess
from contextlib import closing

import pytest
from sshd import keygen

from nightring.errors import UserError
from nightring.remote.config import resolve
from nightring.remote.connection import Connection, ConnectionFailed
from nightring.remote.login import _load


def read(script="echo $HOME", host="login"):
    with closing(Connection(resolve(host))) as connection:
        return connection.read(script)


def reaches(server, host="login"):
    return read(host=host) == (0, f"{server.home}\n".encode(), "")


def refusal(host="login"):
    with pytest.raises(UserError) as caught:
        read(host=host)
    return str(caught.value)


def test_output_and_status_come_back_without_the_noise_of_bashrc(login):
    (login.home / ".bashrc").write_text("printf 'Welcome!'\n")
    assert read("printf out; echo err >&2; cat; exit 7") == (7, b"out", "err")


def test_an_account_that_runs_no_commands(login):
    login.configure("ForceCommand echo This account is closed.")
    assert "This account is closed." in refusal()


def test_a_host_that_is_down(login):
    login.stop()
    assert re.match(r"cannot reach login .*refused. Check that `ssh login` works", refusal())


@pytest.mark.parametrize(
    "line",
    [
        "{name} {ecdsa}",
        "other,[127.0.0.?]:* {ed25519} a comment",
        "127.0.0.1 {ed25519}",
        "{name} {stranger}\n{name} {ed25519}",
        "@cert-authority * {stranger}\n@revoked * {stranger}\nhalf a\n|1|x {stranger}\n"
        "{name} {ed25519}\r",
    ],
)
def test_a_known_key_is_accepted(laptop, login, line):
    laptop.known_hosts.write_text(line.format(name=login.name, stranger=laptop.key, **login.keys))
    assert reaches(login)


def test_a_hashed_name_and_an_alias(laptop, login):
    laptop.known_hosts.write_text(f"cluster {login.keys['ed25519']}\n")
    subprocess.run(["ssh-keygen", "-qHf", laptop.known_hosts], check=True, capture_output=True)
    assert "is unknown" in refusal()
    laptop.configure("HostKeyAlias cluster")
    assert reaches(login)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "is unknown.*Run `ssh login` once"),
        ("#{name} {ed25519}", "is unknown"),
        ("[127.*,!{name} {ed25519}", "is unknown"),
        ("@cert-authority * {ed25519}", "certificates .* are not supported"),
        ("\n{name} {stranger}\n127.0.0.1 {ed25519}", "has changed.*line 2 of .*known_hosts"),
        ("{name} {ed25519}\n@revoked * {ed25519}", "is revoked by line 2"),
    ],
)
def test_any_other_key_is_refused_before_logging_in(laptop, login, line, message):
    text = line.format(name=login.name, stranger=laptop.key, **login.keys)
    laptop.known_hosts.write_text(text)
    laptop.configure("StrictHostKeyChecking no")
    assert re.search(message, refusal())
    assert "Accepted" not in (login.folder / "log").read_text()
    assert laptop.known_hosts.read_text() == text


@pytest.mark.parametrize("line", ["{name} {stranger}\n", "@cert-authority * {stranger}\n"])
def test_the_fix_that_is_offered_works(laptop, login, line):
    sign = ["ssh-keygen", "-qhs", laptop.ssh / "id_ed25519", "-I", "login", "-n", "127.0.0.1"]
    subprocess.run([*sign, login.folder / "ed25519.pub"], check=True)
    login.configure(f"HostCertificate {login.folder}/ed25519-cert.pub")
    laptop.known_hosts.write_text(line.format(name=login.name, stranger=laptop.key))
    # ssh finds its files by /etc/passwd, not by HOME.
    laptop.configure(
        f"UserKnownHostsFile {laptop.known_hosts}",
        f"IdentityFile {laptop.ssh}/id_ed25519",
        "StrictHostKeyChecking accept-new",
    )
    for command in re.findall("`(.*?)`", refusal()):
        words = shlex.split(command)
        if words[0] == "ssh":
            words = ["ssh", "-F", laptop.ssh / "config", *words[1:], "true"]
        subprocess.run(words, check=True, capture_output=True)
    assert reaches(login)


def test_each_jump_has_its_key_checked(laptop, start_sshd):
    first, second, login = map(start_sshd, ("first", "second", "login"))
    laptop.configure("ProxyJump first,second")
    assert reaches(login)
    assert len(first.connections) == len(second.connections) == 1
    laptop.known_hosts.write_text(first.known + f"{second.name} {laptop.key}\n" + login.known)
    assert "the host key of second" in refusal()


def test_a_jump_host_that_does_not_forward(laptop, start_sshd):
    start_sshd("jump").configure("AllowTcpForwarding no")
    start_sshd("login")
    laptop.configure("ProxyJump jump")
    assert "cannot reach login" in refusal()


def test_a_proxy_command(laptop, login):
    login.stop()
    laptop.configure(f"ProxyCommand {shlex.join(login.command)} 2>/dev/null")
    assert reaches(login)


def test_a_proxy_command_that_fails_is_heard(laptop, login, capfd):
    laptop.configure("ProxyCommand echo your token has expired >&2")
    assert "cannot reach login" in refusal()
    assert capfd.readouterr().err == "your token has expired\n"


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_a_named_key(laptop, login, kind):
    login.authorized.write_text(keygen(laptop.home / "key", kind))
    assert "did not let" in refusal()
    laptop.configure("IdentityFile ~/missing", "IdentityFile ~/key")
    assert reaches(login)


def test_a_key_without_a_comment_is_read_whatever_its_length(tmp_path):
    for number in range(12):  # about half of them end without padding
        public = keygen(tmp_path / str(number), "ecdsa")
        assert _load(tmp_path / str(number)).get_base64() == public.split()[1]


@pytest.mark.parametrize("kind", ["ecdsa", "ed25519"])
def test_a_locked_key_is_asked_for_only_at_a_terminal(laptop, login, monkeypatch, kind):
    login.authorized.write_text(keygen(laptop.home / "key", kind, "open sesame"))
    laptop.configure("IdentityFile ~/key")
    assert f"`ssh-add {laptop.home}/key`" in refusal()
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr(getpass, "getpass", lambda prompt: "open sesame")
    assert reaches(login)


@pytest.fixture
def agent(laptop, monkeypatch):
    """Adds a key to a running agent, and leaves only its public half on disk."""
    socket = laptop.home / "agent"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))

    def add(path):
        subprocess.run(["ssh-add", "-q", path], check=True)
        path.unlink()

    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield add
        process.terminate()


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_the_agent(laptop, login, agent, monkeypatch, kind):
    login.authorized.write_text(keygen(laptop.home / "key", kind))
    agent(laptop.home / "key")
    assert reaches(login)
    monkeypatch.delenv("SSH_AUTH_SOCK")
    laptop.configure("IdentityAgent ~/agent")
    assert reaches(login)
    laptop.configure("IdentitiesOnly yes")
    assert "did not let" in refusal()


def test_the_named_key_of_a_crowded_agent_goes_first(laptop, login, agent):
    for number in range(8):
        login.authorized.write_text(keygen(laptop.home / f"key{number}"))
        agent(laptop.home / f"key{number}")
    assert "did not let" in refusal()
    laptop.configure("IdentityFile ~/key7.pub")
    assert reaches(login)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
@pytest.mark.parametrize("in_agent", [False, True])
def test_a_user_certificate(laptop, login, agent, in_agent, kind):
    login.authorized.write_text("cert-authority " + keygen(laptop.home / "ca"))
    keygen(laptop.home / "key", kind)
    sign = ["ssh-keygen", "-qs", "ca", "-I", "me", "-n", getpass.getuser(), "key.pub"]
    subprocess.run(sign, check=True)
    agent(laptop.home / "key") if in_agent else laptop.configure("IdentityFile ~/key")
    assert reaches(login)


def test_a_host_that_wants_a_second_key(laptop, login):
    login.configure("AuthenticationMethods publickey,publickey")
    login.authorized.write_text(f"{laptop.key}\n{keygen(laptop.ssh / 'id_ecdsa', 'ecdsa')}\n")
    assert reaches(login)


def test_silence_is_no_failure_while_the_host_answers(laptop, login):
    laptop.configure("ServerAliveInterval 1")
    login.configure("MaxSessions 1")
    assert read("sleep 1.3; echo done") == (0, b"done\n", "")


@pytest.mark.parametrize("fault", ["drop", "freeze"])
def test_a_dead_connection_is_noticed(laptop, login, fault):
    with closing(Connection(resolve("login"))) as connection:
        connection.target = dataclasses.replace(connection.target, alive_interval=1, alive_count=1)
        with pytest.raises(ConnectionFailed, match="connection to login was lost"):
            script = "echo started; while printf . >&2; do sleep 0.1; done"
            connection.run(script, lambda _: getattr(login, fault)(), len)
