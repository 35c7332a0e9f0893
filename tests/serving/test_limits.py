"""No client can take the server's memory or keep others waiting."""

import contextlib
import json
import socket
import threading

import pytest

import paceline
from paceline.serving import language, rows, transfer
from tests import samples
from tests.serving.shipped import assert_same_rows, language_run, serving, small_run

ROW = samples.tickets(1)[0]
PATIENCE_SECONDS = 60


@pytest.fixture
def model():
    return paceline.load(small_run())


@contextlib.contextmanager
def sending(client, body, route="predict", withheld=0):
    with socket.create_connection(("127.0.0.1", client.base_url.port), PATIENCE_SECONDS) as connection:
        head = f"POST /{route} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body) + withheld}\r\n\r\n"
        connection.sendall(head.encode() + body)
        yield connection


def refusal(client, **body):
    response = client.post("/predict", json=body)
    return response.status_code, response.json().get("field")


def test_texts_replies_and_containers_are_limited(model, monkeypatch):
    monkeypatch.setattr(rows, "MAX_REPLY_VALUES", 20)
    with serving(model) as client:
        assert refusal(client, rows=[ROW | {"body": "a " * 50_000}]) == (200, None)
        assert refusal(client, rows=[ROW, ROW | {"body": "a " * 50_000 + "a"}]) == (413, "rows[1].body")
        assert refusal(client, rows=[ROW] * 4, top_k=1) == (200, None)
        assert refusal(client, rows=[ROW] * 4, top_k=1000) == (413, "top_k")
        assert refusal(client, rows=[ROW | {"other": [[]] * 200_000}]) == (413, None)


def test_a_request_in_slices_is_answered_whole_and_names_its_own_rows(model, monkeypatch):
    monkeypatch.setattr(rows, "SLICE_CHARACTERS", 100)
    many = samples.tickets(40)
    with serving(model) as client:
        assert_same_rows(
            client.post("/predict", json={"rows": many}).json()["predictions"], model.predict(many)
        )
        assert refusal(client, rows=[*many, ROW | {"opened": "soon"}]) == (422, "rows[40].opened")


def test_stalled_uploads_fill_only_the_room_for_large_ones(model):
    with serving(model, body_bytes=100_000) as client, pytest.MonkeyPatch.context() as patch:
        taken, take = threading.Semaphore(0), transfer.MemoryBudget.take

        def take_from_a_small_room(room, size, is_small):
            room._size = 200_000
            take(room, size, is_small)
            if room._held == 180_000:
                taken.release()

        patch.setattr(transfer.MemoryBudget, "take", take_from_a_small_room)
        with sending(client, b" " * 90_000, withheld=1), sending(client, b" " * 90_000, withheld=1):
            assert taken.acquire(timeout=PATIENCE_SECONDS)
            assert refusal(client, rows=[ROW | {"other": "a" * 90_000}]) == (503, None)
            assert refusal(client, rows=[ROW]) == (200, None)


def test_a_stalled_upload_is_ended(model, monkeypatch):
    monkeypatch.setattr(transfer, "STALL_SECONDS", 0.01)
    with serving(model) as client, sending(client, b"{", withheld=1) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("family", ["rows", "language"])
def test_long_work_takes_turns_and_ends_when_its_client_hangs_up(model, monkeypatch, family):
    monkeypatch.setattr(rows, "SLICE_CHARACTERS", 1)
    monkeypatch.setattr(language, "TURN_SECONDS", 0)
    service, route, long, small = rows.RowService, "predict", {"rows": [ROW] * 1000}, {"rows": [ROW]}
    if family == "language":
        model, service = paceline.load(language_run()), language.LanguageService
        route, long, small = "generate", {"tokens": 10_000}, {"tokens": 0}
    started, dropped, turns = threading.Event(), threading.Event(), []
    respond, answer = service.respond, service.answer

    def counted_answer(self, jobs):
        turns.append(len(jobs))
        started.set()
        return answer(self, jobs)

    async def watched_respond(self, body, submit):
        try:
            return await respond(self, body, submit)
        except BaseException:
            dropped.set()
            raise

    monkeypatch.setattr(service, "answer", counted_answer)
    monkeypatch.setattr(service, "respond", watched_respond)
    with serving(model) as client:
        with sending(client, json.dumps(long).encode(), route):
            assert started.wait(PATIENCE_SECONDS)
            assert client.post(f"/{route}", json=small).status_code == 200
        assert dropped.wait(PATIENCE_SECONDS)
    assert sum(turns) < 1000
