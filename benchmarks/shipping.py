"""Time a run's export: predicting a file as a whole process, and serving its rows to many clients.

    python benchmarks/shipping.py RUN FILE.csv [--repeats 5] [--clients 32] [--requests 10000]

Each request holds one row of the file, and each client waits for its answer before it sends the next. The
clients share one thread on the server's machine. Every answer is checked against what `predict` wrote.
"""

import argparse
import asyncio
import csv
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

PACELINE = [sys.executable, "-m", "paceline"]
TOLERANCE = 1e-4

Row = dict[str, str]


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(*arguments: str | Path) -> tuple[float, float]:
    """The wall and CPU seconds of a command."""
    start, cpu = time.perf_counter(), children_cpu()
    done = subprocess.run([*PACELINE, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, children_cpu() - cpu


def show(step: str, wall: float, cpu: float, remark: str = "") -> None:
    print(f"{step:20} {wall:6.2f} s {cpu:6.2f} s of CPU   {remark}", flush=True)


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def agrees(given: Mapping[str, object], written: Row, names: list[str]) -> bool:
    def same(one: str, other: str) -> bool:
        try:
            return one == other or abs(float(one) - float(other)) <= TOLERANCE * max(1, abs(float(other)))
        except ValueError:
            return False

    return all(same(str(given[name]), written[name]) for name in names)


async def load(port: int, bodies: list[bytes], clients: int) -> list[tuple[float, bytes | None]]:
    """Each request's seconds and answer. An HTTP library would take more CPU than the server does."""
    results: list[tuple[float, bytes | None]] = [(0.0, None)] * len(bodies)
    waiting = iter(enumerate(bodies))

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for i, body in waiting:
            start = time.perf_counter()
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
                % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
            results[i] = time.perf_counter() - start, answer if head.startswith(b"HTTP/1.1 200") else None
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return results


def serve(
    export: Path, bodies: list[bytes], clients: int
) -> tuple[list[tuple[float, bytes | None]], float, float]:
    """The results, their wall seconds, and the CPU seconds of the server's whole life."""
    cpu = children_cpu()
    with subprocess.Popen(
        [*PACELINE, "serve", export, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stderr
            said = server.stderr.readline()
            if not (found := re.search(r"http://127\.0\.0\.1:(\d+)", said)):
                sys.exit(said)
            asyncio.run(load(int(found[1]), bodies[: 4 * clients], clients))  # to warm it up
            start = time.perf_counter()
            results = asyncio.run(load(int(found[1]), bodies, clients))
            seconds = time.perf_counter() - start
        finally:
            server.terminate()
    return results, seconds, children_cpu() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("file", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    rows = read_rows(arguments.file)
    with tempfile.TemporaryDirectory() as name:
        export, outputs = (
            Path(name, "export"),
            {source: Path(name, f"{source}.csv") for source in ("run", "export")},
        )
        show("export", *timed("export", arguments.run, "-o", export))
        for source, model in (("run", arguments.run), ("export", export)):
            command = ("predict", model, arguments.file, "-o", outputs[source], "--verbatim")
            wall, cpu = zip(*(timed(*command) for _ in range(arguments.repeats)), strict=True)
            remark = f"{len(rows):,} rows, median of {arguments.repeats}"
            show(f"predict from {source}", statistics.median(wall), statistics.median(cpu), remark)
        order = [i % len(rows) for i in range(arguments.requests)]
        bodies = [json.dumps({"rows": [rows[i]]}).encode() for i in order]
        results, seconds, cpu_seconds = serve(export, bodies, arguments.clients)
        wanted, exported = read_rows(outputs["run"]), read_rows(outputs["export"])

    added = [name for name in wanted[0] if name not in rows[0]]
    latencies = statistics.quantiles([1000 * latency for latency, _ in results], n=100)
    answers = [(i, json.loads(answer)) for i, (_, answer) in zip(order, results, strict=True) if answer]
    failed = len(results) - len(answers)
    differing = sum(not agrees(row, expected, added) for row, expected in zip(exported, wanted, strict=True))
    misanswered = sum(not agrees(answer["predictions"][0], wanted[i], added) for i, answer in answers)
    show("serve the export", seconds, cpu_seconds, f"{len(results):,} requests, {arguments.clients} clients")
    print(
        f"\n{len(results) / seconds:,.0f} requests a second; median {latencies[49]:.1f} ms; "
        f"99th percentile {latencies[98]:.1f} ms; {failed:,} failed.\n"
        f"Unlike the run's predictions: {differing:,} of the export's, {misanswered:,} of the server's."
    )
    sys.exit(bool(failed or differing or misanswered))


if __name__ == "__main__":
    main()
