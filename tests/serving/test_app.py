import asyncio
import base64
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openapi_spec_validator
import pytest
from PIL import Image

import paceline
from paceline.rows.columns.inputs import image
from paceline.serving import batching
from paceline.serving.bodies import AskedRows, Limits, RequestError
from paceline.serving.rows import RowService
from tests import samples
from tests.serving.shipped import HOME, assert_same_rows, exported, language_run, picture_run, serving

ROW = samples.tickets(1)[0]


@pytest.fixture(scope="module")
def model(ticket_run):
    return paceline.load(ticket_run)


@pytest.fixture(scope="module")
def client(model):
    with serving(model, rows=100, body_bytes=100_000) as client:
        yield client


def predictions(client, rows, **options):
    response = client.post("/predict", json={"rows": rows, **options})
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


def answered_together(model, *requests):
    service = RowService(model._trained, Limits(1000, 1_000_000))

    async def clients():
        submit = batching.Batcher(service.answer, service.batch_rows).submit
        answers = (service.respond(AskedRows(rows=rows), submit) for rows in requests)
        return await asyncio.gather(*answers, return_exceptions=True)

    return asyncio.run(clients())


def test_the_server_answers_as_predict_does(client, model):
    rows = samples.tickets(60, seed=1)
    rows[0] |= dict.fromkeys(["body", "story", "size", "plan", "opened", "point"])
    rows[1] |= {"point": [1, 2.5, 3], "size": "$1,200", "opened": "3 March 2024 14:30:15.25 +02:00"}
    options = {"top_k": 2, "min_confidence": 0.6, "explain": True}
    assert_same_rows(predictions(client, rows), model.predict(rows))
    assert_same_rows(predictions(client, rows, **options), model.predict(rows, **options))
    assert predictions(client, []) == []


def test_concurrent_clients_of_an_export_each_get_their_own_rows(ticket_run, model):
    rows = samples.tickets(96, seed=2)
    with serving(paceline.load(exported(ticket_run))) as client, ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda i: predictions(client, rows[i : i + 2]), range(0, 96, 2)))
    assert_same_rows([row for answer in answers for row in answer], model.predict(rows))


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b"{", 400, None),
        (b"\xff\xfe\xfd", 400, None),
        (b"[" * 50_000, 400, None),
        (b'{"rows": [{"a": ' + b"[" * 50 + b"]" * 50 + b"}]}", 422, None),
        ([ROW], 422, None),
        ({}, 422, "rows"),
        ({"rows": [ROW, 3]}, 422, "rows[1]"),
        ({"rows": [ROW], "topk": 2}, 422, "topk"),
        ({"rows": [ROW], "top_k": 0}, 422, "top_k"),
        ({"rows": [ROW], "min_confidence": "high"}, 422, "min_confidence"),
        ({"rows": [ROW, {"bdy": "hello"}]}, 422, "rows[1].body"),
        ({"rows": [ROW | {"body": {"a": 1}}]}, 422, "rows[0].body"),
        ({"rows": [ROW, ROW | {"size": "large"}]}, 422, "rows[1].size"),
        ({"rows": [ROW | {"size": float("inf")}]}, 422, "rows[0].size"),
        ({"rows": [ROW | {"size": 10**400}]}, 422, "rows[0].size"),
        ({"rows": [ROW | {"opened": "soon"}]}, 422, "rows[0].opened"),
        ({"rows": [ROW, ROW | {"point": [1, 2]}]}, 422, "rows[1].point"),
        ({"rows": [ROW | {"point": {"x": 1}}]}, 422, "rows[0].point"),
        ({"rows": [{}] * 101}, 413, "rows"),
        ({"rows": [ROW | {"body": "a" * 100_000}]}, 413, None),
    ],
    ids=lambda value: str(value)[-12:] if not isinstance(value, int) else None,
)
def test_bad_input_gets_a_4xx_that_names_the_field(client, body, status, field):
    response = client.post("/predict", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (response.status_code, response.json()["field"]) == (status, field)
    assert response.json()["error"].startswith(field or "The body")


def test_a_body_of_unstated_length_is_limited_too(client):
    assert client.post("/predict", content=(b" " * 10_000 for _ in range(11))).status_code == 413


def test_odd_but_usable_cells_are_answered(client):
    odd = {"body": "half \ud83d pair\0", "size": float("nan"), "opened": "0001-01-01 00:00 +05:00", "plan": 3}
    assert client.post("/predict", content=json.dumps({"rows": [ROW | odd]})).status_code == 200


def test_a_bad_row_fails_only_its_own_request(model):
    rows = [ROW | {"size": 2}, ROW | {"point": [1]}, ROW | {"size": "x"}, ROW | {"size": 8}]
    first, short, unread, last = answered_together(model, *([row] for row in rows))
    assert (short.field, unread.field) == ("rows[0].point", "rows[0].size")
    assert_same_rows(first["predictions"] + last["predictions"], model.predict([rows[0], rows[3]]))


def test_a_crash_on_one_request_spares_those_batched_with_it(model, monkeypatch):
    network = model._trained.predictor
    monkeypatch.setattr(
        model._trained, "predictor", lambda b: 1 / 0 if b["body/words"].shape[1] > 99 else network(b)
    )
    good, bad = answered_together(model, [ROW], [ROW | {"body": "help " * 100}])
    assert good["predictions"] and isinstance(bad, ZeroDivisionError)


def test_one_clients_formats_do_not_change_how_anothers_are_read(model):
    european = [ROW | {"size": "2,5", "opened": "25/12/2024"}, ROW | {"size": 4.125}]
    plain = [ROW | {"size": "1.250", "opened": "01/12/2024"}]
    answers = answered_together(model, european, plain)
    meant = [{"size": 2.5, "opened": "2024-12-25"}, {"size": 4.125}, {"size": 1.25, "opened": "2024-01-12"}]
    hours = [row["hours_predicted"] for answer in answers for row in answer["predictions"]]
    assert hours == pytest.approx(
        [row["hours_predicted"] for row in model.predict([ROW | m for m in meant])], 1e-5
    )


def test_requests_that_wait_are_batched_and_too_many_are_turned_away(monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAITING", 5)
    batches, started, free = [], threading.Event(), threading.Event()

    def work(jobs):
        batches.append(jobs)
        started.set()
        free.wait(30)
        return [-job for job in jobs]

    async def clients():
        batcher = batching.Batcher(work, 3)
        first = asyncio.create_task(batcher.submit(0, 1))
        await asyncio.to_thread(started.wait, 30)
        others = [asyncio.create_task(batcher.submit(job, 1)) for job in range(1, 7)]
        await asyncio.sleep(0)
        free.set()
        return await asyncio.gather(first, *others, return_exceptions=True)

    *answers, last = asyncio.run(clients())
    assert batches == [[0], [1, 2, 3], [4, 5]] and answers == [0, -1, -2, -3, -4, -5]
    assert isinstance(last, RequestError) and last.status == 503


def test_pictures_come_as_bytes_and_no_path_is_opened(monkeypatch):
    model, paths = paceline.load(picture_run()), sorted(HOME.glob("pictures/*/0.png"))
    wanted = [row["label_confidence"] for row in model.predict([{"image": str(path)} for path in paths])]
    encoded = [base64.b64encode(path.read_bytes()).decode() for path in paths]
    encoded[0] = "data:image/png;base64," + encoded[0]
    Image.new("L", (100, 100)).save(large := io.BytesIO(), "PNG")
    monkeypatch.setattr(image, "MAX_REQUEST_PIXELS", 5000)
    with serving(model) as client:
        rows = predictions(client, [{"image": text} for text in encoded])
        assert [row["label_confidence"] for row in rows] == pytest.approx(wanted, abs=1e-4)
        path = str(paths[0])
        for value in (path, paths[0].as_uri(), {"path": path}, base64.b64encode(path.encode()).decode(), 7):
            response = client.post("/predict", json={"rows": [{"image": value}]})
            assert (response.status_code, response.json()["field"]) == (422, "rows[0].image")
        row = {"image": base64.b64encode(large.getvalue()).decode()}
        assert client.post("/predict", json={"rows": [row]}).status_code == 413
        assert client.post("/predict", json={"rows": [], "explain": True}).json()["field"] == "explain"


def test_a_language_model_generates_and_scores():
    model = paceline.load(language_run())
    with serving(model) as client:
        asked = {"prompt": "the cat", "tokens": 12, "temperature": 1, "seed": 3}
        assert client.post("/generate", json=asked).json()["text"] == model.generate(**asked)
        wanted = [{"row": 1} | token for token in model.predict("a dog sees")]
        assert_same_rows(predictions(client, [{"text": ""}, {"text": "a dog sees"}]), wanted)
        for route, body, field in (
            ("/generate", {"tokens": 10**6}, "tokens"),
            ("/generate", {"top_p": 0}, "top_p"),
            ("/generate", {"prompt": "a " * 20_000}, "prompt"),
            ("/predict", {"rows": [{"body": "a"}]}, "rows[0].text"),
        ):
            response = client.post(route, json=body)
            assert response.is_client_error and response.json()["field"] == field
        openapi_spec_validator.validate(client.get("/openapi.json").json())


def test_the_schema_describes_the_models_columns(client):
    description = client.get("/openapi.json").json()
    openapi_spec_validator.validate(description)
    schemas = description["components"]["schemas"]
    assert set(schemas["Row"]["required"]) == {"body", "story", "size", "plan", "opened", "point"}
    assert set(schemas["Prediction"]["properties"]["topic_predicted"]["enum"]) == {*samples.TOPICS, None}
    jsonschema.validate(ROW, schemas["Row"])
    jsonschema.validate(predictions(client, [ROW])[0], schemas["Prediction"])


def test_a_wrong_route_is_explained(client):
    assert "not a language model" in client.post("/generate", json={}).json()["error"]
    assert "POST /predict" in client.get("/predict").json()["error"]
