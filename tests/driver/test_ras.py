"""Asking a server on loopback that speaks as NCCL's RAS does."""

import socket
import socketserver
import threading

import pytest

from nightring.driver import ras
from nightring.driver.evidence import Answer, weigh

HOSTS = [host for host in ("n0", "n1", "n2") for _ in range(4)]
HEAD = "Job summary\n===========\n\nCommunicators... (2.05s)\n=============\n\n"
LOST = (
    HEAD + "Errors\n======\n\n#0-0 (00c0ffee00c0ffee) INCOMPLETE\n  Missing communicator data\n{}\n"
)
BEHIND = (
    HEAD + "#0-0 (00c0ffee00c0ffee) MISMATCH\n  11 ranks have launched up to operation {}\n"
    "  Rank 9 has launched up to operation {} -- GPU 1 managed by process 7 on node 10.0.0.3\n"
)


@pytest.fixture
def serve():
    """Returns the variables that lead to a server which gives these answers, one each time."""
    servers = []

    def start(*answers):
        left = list(answers)

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                if self.rfile.readline().lower() == b"verbose status\n":
                    self.wfile.write(left.pop(0).encode())

        servers.append(server := socketserver.TCPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return {"NCCL_RAS_ADDR": f"127.0.0.1:{server.server_address[1]}"}

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(
    ("lines", "words", "suspect"),
    [
        ("  The missing rank: 5", "rank 5 on n1 is missing", "n1"),
        ("  The missing ranks: 4,7", "ranks 4 and 7 on n1 are missing", "n1"),
        (
            "  Rank 8 -- GPU 0 managed by process 7 on node 10.0.0.3",
            "rank 8 on n2 is missing",
            "n2",
        ),
        ("  The missing ranks: 3,4", "ranks 3 and 4 on n[0-1] are missing", None),
        ("  The missing rank: 40", "rank 40 is missing", None),
        ("", "reports errors", None),
    ],
)
def test_the_missing_ranks_are_told_with_their_node(serve, lines, words, suspect):
    status = ras.ask(serve(LOST.format(lines)), HOSTS)
    assert status.brief.endswith(words) and status.suspect == suspect
    found = weigh(["n0", "n1", "n2"], dict.fromkeys(HOSTS, Answer(1)), "", status)
    assert (found.brief[0], found.suspect) == (status.brief, suspect) and lines in found.text


def test_of_two_nodes_neither_is_blamed(serve):
    assert ras.ask(serve(LOST.format("  The missing rank: 5")), HOSTS[:8]).suspect is None


@pytest.mark.parametrize(
    ("again", "words"),
    [((8, 7), "rank 9 on n2 is behind the others"), ((20, 19), "no rank missing")],
)
def test_a_rank_is_behind_only_if_it_stays_so(serve, again, words):
    status = ras.ask(serve(BEHIND.format(8, 7), BEHIND.format(*again)), HOSTS)
    assert status.brief.endswith(words) and status.suspect is None


@pytest.mark.parametrize("listens", [False, True])
def test_no_answer_is_no_evidence(monkeypatch, listens):
    monkeypatch.setattr(ras, "_ANSWER_S", 0.2)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        status = ras.ask({"NCCL_RAS_ADDR": f"127.0.0.1:{server.getsockname()[1]}"}, HOSTS)
    assert (status.brief, status.suspect) == ("", None) and "no answer" in status.text
