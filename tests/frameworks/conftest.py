import socket

import pytest
import torch


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """These libraries catch their own failures to connect, so each attempt is noted as well as refused."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("the tests use no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert attempts == []


@pytest.fixture(autouse=True)
def _keep_pytorchs_threads():
    """Ultralytics sets their number."""
    count = torch.get_num_threads()
    yield
    torch.set_num_threads(count)
