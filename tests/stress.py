"""Each documented limit, just exceeded and just within, under a cap of 4 GiB on the address space.

    python -m tests.stress [files|model|server]...

It prints times and memory, so it is no test.
"""

import base64
import contextlib
import io
import json
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openpyxl
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from tests import samples

CAP = 4 << 30
PACELINE = [sys.executable, "-m", "paceline"]
MB = 1 << 20
BYTES_TO_TRAIN = 36


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))


def command(label, *arguments):
    started, before = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([*PACELINE, *map(str, arguments)], capture_output=True, text=True, preexec_fn=cap)
    said = done.stderr.strip().rpartition("\n")[2][:130] if done.returncode else ""
    took = f"{time.perf_counter() - started:5.1f} s ({sum(os.times()[2:4]) - before:.1f} s of CPU)"
    print(f"{label:34} exit {done.returncode} in {took}  {said}", flush=True)
    return done.stderr


def sheet(path, rows, columns, filled):
    """The first `filled` rows are full, and so is the last."""
    openpyxl.Workbook().save(empty := io.BytesIO())
    letters = [openpyxl.utils.get_column_letter(i + 1) for i in range(columns)]
    row = "<row>" + "".join(f'<c r="{c}@"><v>{i}.5</v></c>' for i, c in enumerate(letters)) + "</row>"
    with (
        zipfile.ZipFile(empty) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w") as file:
                if name != "xl/worksheets/sheet1.xml":
                    file.write(old.read(name))
                    continue
                file.write(b"<worksheet><sheetData>")
                for number in [*range(1, filled), rows]:
                    file.write(row.replace("@", str(number)).encode())
                file.write(b"</sheetData></worksheet>")


def repeats(path, rows):
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * rows), ["word " * 40_000])
    parquet.write_table(pa.table({"body": texts}), path, compression="zstd", store_schema=False)


def files(folder):
    line = b"a" * 1021 + b",1\n"
    sheet(folder / "far.xlsx", 1_000_000, 90, 5)
    said = command("sheet, far over", "check", folder / "far.xlsx")
    cells = int(re.search(r"than ([\d,]+) cells", said)[1].replace(",", ""))
    makers = {
        "row.csv": lambda at, over: at.write_text(
            "a,b\n" + "x,1\n" * 50 + "x" * (64 * MB + (9 if over else -9)) + ",1\n"
        ),
        "columns.csv": lambda at, over: at.write_text(
            ",".join(f"c{i}" for i in range(100_000 + over)) + "\n" + ",".join("1" * (100_000 + over)) + "\n"
        ),
        "nesting.jsonl": lambda at, over: at.write_text('{"a":' * (64 + over) + "1" + "}" * (64 + over)),
        "packed.csv.zst": lambda at, over: at.write_bytes(pa.compress(line * (256 * 1024 + over), "zstd")),
        "repeats.parquet": lambda at, over: repeats(at, 1340 + 3 * over),
        "stray.xlsx": lambda at, over: sheet(at, cells // 20 + over, 20, 5),
        "full.xlsx": lambda at, over: sheet(at, cells // 20 + over, 20, cells // 20),
    }
    for name, make in makers.items():
        for over in (True, False):
            make(folder / name, over)
            command(f"{name}, {'over' if over else 'within'}", "check", folder / name)


def model(folder):
    data = samples.write_csv(folder / "sizes.csv", samples.tickets(40))

    def train(label, width):
        settings = [
            f"trunk.hidden=[{width},{width}]",
            "trunk.members=1",
            "train.steps=2",
            "train.optimizer.type=adamw",
        ]
        return command(
            label, "train", data, "--input", "size", "--target", "team", "--out", folder / label, *settings
        )

    memory = float(re.search(r"the ([\d.]+) GB of memory", train("model, far over", 10**6))[1]) * 1e9
    train("model, over", int(((memory + 5e7) / BYTES_TO_TRAIN) ** 0.5))
    train("model, within", int(((memory - 8e7) / BYTES_TO_TRAIN) ** 0.5))


@contextlib.contextmanager
def served(folder, name, *arguments):
    command(f"training the {name} model", "train", *arguments, "--out", folder / name, "train.steps=2")
    serve = [*PACELINE, "serve", folder / name, "--port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True, preexec_fn=cap) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                yield client, Path(f"/proc/{server.pid}/status")
        finally:
            server.terminate()


def post(client, label, body, route="predict"):
    content, started = json.dumps(body), time.perf_counter()
    status = client.post(f"/{route}", content=content).status_code
    print(f"{label:34} {status} in {time.perf_counter() - started:4.2f} s", flush=True)


def crowd(client, status, route, long, small):
    """60 uploads stall, and 10 long requests are first waited for and then abandoned."""

    def memory(name):
        return int(re.search(rf"{name}:\s+(\d+)", status.read_text())[1]) // 1024

    def send(body, withheld):
        connection = socket.create_connection(("127.0.0.1", client.base_url.port))
        head = f"POST /{route} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body) + withheld}\r\n\r\n"
        with contextlib.suppress(OSError):
            connection.sendall(head.encode() + body)
        return connection

    def slowest():
        times = []
        for _ in range(10):
            times.append(client.post(f"/{route}", json=small).raise_for_status().elapsed.total_seconds())
            time.sleep(0.1)
        return f"{max(times):.2f} s"

    alone, idle = slowest(), memory("VmRSS")
    waiting = [send(json.dumps(long).encode(), 0) for _ in range(10)]
    stalled = [send(b" " * 9_900_000, 1) for _ in range(60)]
    busy = slowest()
    for connection in waiting:
        connection.close()
    print(
        f"Slowest of 10 small requests: {alone} alone, {busy} in the crowd, {slowest()} once it has hung up"
    )
    print(f"Memory: {idle} MB idle, {memory('VmHWM')} MB at most", flush=True)
    for connection in stalled:
        connection.close()


def server(folder):
    rows = [row | {"kind": i % 500} for i, row in enumerate(samples.tickets(1000))]
    data = samples.write_csv(folder / "rows.csv", rows)
    arguments = (data, "--input", "body", "--target", "kind", "heads.kind.type=category")
    with served(folder, "rows", *arguments) as (client, status):
        row, text = {"body": "my card"}, " ".join(row["story"] for row in rows * 2)
        crowd(client, status, "predict", {"rows": [{"body": text[:99_000]}] * 30}, {"rows": [row]})
        for over in (True, False):
            side = "over" if over else "within"
            post(client, f"rows, {side}", {"rows": [row] * (1000 + over)})
            post(client, f"body, {side}", {"rows": [row | {"other": "a" * (9_999_900 + 100 * over)}]})
            post(client, f"text, {side}", {"rows": [{"body": text[: 100_000 + over]}]})
            post(client, f"reply, {side}", {"rows": [row] * 1000, "top_k": 199 + over})
            post(client, f"lists, {side}", {"rows": [row | {"other": [[]] * (199_996 + over)}]})
        with ThreadPoolExecutor(20) as pool:
            wide = {"rows": [row] * 1000, "top_k": 199}
            dense = {"rows": [row | {"other": {f"{i:x}": 0 for i in range(750_000)}}]}
            answers = pool.map(
                lambda body: client.post("/predict", json=body).status_code, [wide, dense] * 10
            )
            print("20 of the largest requests and replies at once:", dict(Counter(answers)))
        print("Memory:", re.search(r"VmHWM:\s+(.*)", status.read_text())[1], "at most")
    with served(folder, "language", samples.write_corpus(folder / "a.txt"), "--language") as (client, status):
        crowd(client, status, "generate", {"tokens": 10_000}, {"tokens": 5})
        for over in (True, False):
            post(
                client, f"tokens, {'over' if over else 'within'}", {"rows": [{"text": "a " * (9_999 + over)}]}
            )
    with served(folder, "pictures", samples.write_pictures(folder / "p"), "--target", "label") as (
        client,
        status,
    ):
        Image.fromarray(np.zeros((5000, 10_000, 3), np.uint8)).save(large := io.BytesIO(), "PNG")
        Image.new("L", (4, 4)).save(tiny := io.BytesIO(), "PNG")
        pictures = [
            {"image": base64.b64encode(buffer.getvalue()).decode()} for buffer in (large, large, large, tiny)
        ]
        post(client, "pixels, over", {"rows": pictures})
        post(client, "pixels, within", {"rows": pictures[:3]})
        print("Memory:", re.search(r"VmHWM:\s+(.*)", status.read_text())[1], "at most")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["files", "model", "server"]:
        with tempfile.TemporaryDirectory() as name:
            {"files": files, "model": model, "server": server}[part](Path(name))
