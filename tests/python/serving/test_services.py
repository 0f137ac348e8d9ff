"""The Dask and ASP.NET Core samples, on loopback."""

import http.client
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import ir_files
import numpy as np
import pytest
from test_samples import DOTNET, ROOT, assembly, run

CLUSTER = ROOT / "samples/python/cluster.py"


def test_dask_sends_a_loaded_model_to_its_workers(tmp_path):
    path = ir_files.linear(tmp_path, np.random.default_rng(0).standard_normal((64, 10)), rows=256)
    assert "6144 rows agree" in run(sys.executable, CLUSTER, "--file", path).stdout


@pytest.mark.slow
def test_dask_compiles_once_on_each_worker():
    output = run(sys.executable, CLUSTER).stdout
    workers = re.findall(r"compiles: (\d+), replays: (\d+)", output)
    assert [compiles for compiles, _ in workers] == ["1", "1"] and sum(int(replays) for _, replays in workers) == 20
    assert "6144 rows agree" in output


def test_the_web_service_gives_each_client_its_own_answer(tmp_path):
    def post(values):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("POST", "/predict", json.dumps({"values": values}), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)

    model = ir_files.doubling(tmp_path, [1, 2])
    command = [DOTNET, assembly("service", "Service"), "--model", model, "--urls", "http://127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as service:
        try:
            port = next(int(line.rpartition(":")[2]) for line in service.stdout if "Now listening on" in line)
            with ThreadPoolExecutor(8) as pool:
                answers = list(pool.map(post, [[i, -i] for i in range(24)]))
            assert answers == [(200, {"values": [2 * i, -2 * i]}) for i in range(24)]
            status, problem = post([1, 2, 3])
            assert status == 400 and "3" in problem["detail"]
        finally:
            service.terminate()
            service.communicate()
    assert service.returncode == 0
