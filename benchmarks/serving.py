"""Prediction through the API and HTTP, with the shipped model: time, memory and answers under load.

python benchmarks/serving.py DATA
"""

import http.client
import json
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from measuring import TUMORSCOPE, measure_call

import tumorscope
from tumorscope.inference.backend import INPUT_NAME
from tumorscope.io.readers import read_file
from tumorscope.utils.concurrency import map_items_threaded

REQUEST_COUNT = 2000
CLIENT_COUNT = 16
TRUNCATED_BYTES = 700


@contextmanager
def start_server():
    """Yield the process of `tumorscope serve` and its port."""
    command = [*TUMORSCOPE, "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(re.search(r":(\d+)/", server.stderr.readline())[1])
        finally:
            server.terminate()


def post_file(connection, name, content):
    """Return the status and the JSON body of the response to one upload."""
    header = f'--b\r\nContent-Disposition: form-data; name="files"; filename="{name}"\r\n\r\n'
    body = header.encode() + content + b"\r\n--b--\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    connection.request("POST", "/api/predict", body, headers)
    response = connection.getresponse()
    return response.status, json.load(response)


def check_request(connection, number, path, expected):
    """Upload `path`, truncated in every tenth request, and return the outcome's name."""
    name = f"{number}.jpg"
    is_truncated = number % 10 == 9
    content = path.read_bytes()[: TRUNCATED_BYTES if is_truncated else None]
    status, findings = post_file(connection, name, content)
    if status != 200:
        return status
    if is_truncated:
        return "clear error" if findings[0]["message"].startswith(f"{name}: ") else "WRONG"
    return "correct" if findings == [expected.to_dict() | {"path": name}] else "WRONG"


def measure_http(files, expected_findings, batch_rate):
    with start_server() as (server, port), ThreadPoolExecutor(CLIENT_COUNT) as pool:
        process = psutil.Process(server.pid)
        memory_samples = []

        def run_client(numbers):
            outcomes = Counter()
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                for number in numbers:
                    index = number % len(files)
                    expected = expected_findings[index]
                    outcomes[check_request(connection, number, files[index], expected)] += 1
                    if number % 400 == 399:
                        memory_samples.append(process.memory_info().rss >> 20)
            return outcomes

        run_client([0])
        shares = [range(start, REQUEST_COUNT, CLIENT_COUNT) for start in range(CLIENT_COUNT)]
        seconds, outcomes = measure_call(lambda: sum(pool.map(run_client, shares), Counter()))
    rate = outcomes["correct"] / seconds
    print(
        f"HTTP: {dict(outcomes)}; {rate:.0f} correct a second, "
        f"{rate / batch_rate:.0%} of a batch; MB {memory_samples}"
    )


def main(data):
    files = sorted((data / "nickparvar/Testing").rglob("*.jpg"))
    volume = next(data.glob("volumes/*/*T1GD.nii.gz"))
    model = tumorscope.load()
    image = model.file.run_slice(read_file(files[0]).slices[0]).preprocessed.image
    graph_input = {INPUT_NAME: np.float32(image[None, None] / 255)}
    session = model.file.backend.session
    findings = []
    api_seconds = 0
    graph_seconds = 0
    # The two alternate, so that a change in the machine's load affects both.
    for part in np.array_split(files, 6):
        seconds, part_findings = measure_call(partial(list, model.predict_many(part.tolist())))
        api_seconds += seconds
        findings += part_findings
        graph_runs = map_items_threaded(lambda _: session.run(None, graph_input), part)
        graph_seconds += measure_call(partial(list, graph_runs))[0]
    rate = len(files) / api_seconds
    share = graph_seconds / api_seconds
    print(f"{len(files)} files: {rate:.0f} a second, {share:.0%} of bare ONNX Runtime")
    slices = list(read_file(volume).slices)
    slice_seconds, _ = measure_call(lambda: list(model.predict_many(slices)))
    volume_seconds, _ = measure_call(lambda: model.predict(volume))
    print(
        f"Volume: {volume_seconds:.2f} s; its {len(slices)} slices as arrays: {slice_seconds:.2f} s"
    )
    measure_http(files, findings, rate)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
