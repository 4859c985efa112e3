"""Time of each HTTP route with the shipped model, for 10 and 1,000 slices and for two studies.

python benchmarks/every_route.py DATA STUDIES
"""

import secrets
import sys
import time
from functools import partial
from pathlib import Path

import httpx
import psutil
from measuring import measure_call
from serving import start_server

SLICE_COUNTS = (10, 1000)
STUDY_COUNT = 2
POLL_SECONDS = 0.1


def request_json(client, method, route, **options):
    response = client.request(method, route, **options).raise_for_status()
    return response.json() if response.headers.get("Content-Type") == "application/json" else None


def fill_worklist(client, files):
    """Upload `files`, and return the worklist's entries once each has its finding."""
    request_json(client, "POST", f"/api/worklist/uploads/{secrets.token_hex(16)}", files=files)
    state = {"instance": "", "revision": 0}
    entries = {}
    while not entries or not all(entry["finding"] for entry in entries.values()):
        time.sleep(POLL_SECONDS)
        query = {"instance": state["instance"], "since": state["revision"]}
        state = request_json(client, "GET", "/api/worklist", params=query)
        entries |= {entry["id"]: entry for entry in state["entries"]}
    return list(entries.values())


def measure_routes(client, title, files):
    def measure(method, route, name="", **options):
        seconds, content = measure_call(partial(request_json, client, method, route, **options))
        print(f"{title}, {method} {name or route}: {seconds:.3f} s", flush=True)
        return content

    measure("POST", "/api/predict", files=files)
    measure("POST", "/api/view", files=files)
    seconds, entries = measure_call(partial(fill_worklist, client, files))
    print(f"{title}, upload until the last finding: {seconds:.3f} s")
    measure("GET", "/api/worklist")
    finding = entries[-1]["finding"]
    scan = f"/api/worklist/scans/{entries[-1]['id']}"
    measure("GET", f"{scan}/view", "view")
    measure("GET", f"{scan}/image", "image", params={"sequence": finding["sequences"][0]})
    measure("GET", f"{scan}/mask", "mask")
    measure("PATCH", scan, "paint", json={"action": "paint", "runs": [[9000, 50]], "value": 1})
    if finding["kind"] == "volume":
        for entry in entries:
            identity = {"action": "identify", "patient": "one"}
            request_json(client, "PATCH", f"/api/worklist/scans/{entry['id']}", json=identity)
        measure("GET", f"{scan}/change", "change", params={"earlier_id": entries[0]["id"]})
    measure("GET", "/api/worklist/export")
    measure("DELETE", scan, "one scan")
    measure("DELETE", "/api/worklist")


def list_uploads(paths):
    return [("files", (f"{path.parent.name}/{path.name}", path.read_bytes())) for path in paths]


def main(data, studies):
    slices = sorted((data / "nickparvar/Testing").rglob("*.jpg"))
    patients = sorted((studies / "brats").iterdir())[:STUDY_COUNT]
    headers = {"X-Worklist": secrets.token_hex(16)}
    with (
        start_server() as (server, port),
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=None, trust_env=False
        ) as client,
    ):
        for route in ("/health", "/", "/api/model", "/openapi.json", "/api/worklist/settings"):
            print(f"GET {route}: {measure_call(partial(client.get, route))[0]:.3f} s")
        for count in SLICE_COUNTS:
            chosen = slices[:: len(slices) // count][:count]
            measure_routes(client, f"{count} slices", list_uploads(chosen))
        volumes = [path for patient in patients for path in sorted(patient.iterdir())]
        measure_routes(client, f"{STUDY_COUNT} studies", list_uploads(volumes))
        print(f"Server: {psutil.Process(server.pid).memory_info().rss >> 20} MB")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
