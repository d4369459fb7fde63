"""Measure the gateway's start, its idle memory, the latency that it adds, and `sessions --json` (Linux).

Usage: python -m benchmarks.gateway [SIZE...]

The upstream is a loopback server that reads each request and answers at once. Added latency is the median turn through
the gateway, with no session header and SQLite on disk, less the median of the same requests sent to that server.
"""

import http.client
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import onward
from benchmarks.workload import history, text

TURNS = 60
SESSIONS = 5_000
ONWARD = [sys.executable, "-m", "onward"]


class Instant(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.answer({"choices": [{"message": {"role": "assistant", "content": text(60)}, "finish_reason": "stop"}]})

    def do_GET(self):
        self.answer({})

    def answer(self, body):
        content = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def turn_seconds(port, size):
    connection, messages = http.client.HTTPConnection("127.0.0.1", port), history(size)
    for _ in range(TURNS):
        messages.append({"role": "user", "content": text(25)})
        body = json.dumps({"model": "gpt-5.4-mini", "messages": messages}).encode()
        started = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", body)
        reply = json.loads(connection.getresponse().read())
        yield time.perf_counter() - started
        messages.append(reply["choices"][0]["message"])


def measure_gateway(environment, sizes):
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Instant)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    command = [*ONWARD, "gateway", "--port", "0", "--upstream", f"http://127.0.0.1:{upstream.server_port}"]
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as gateway:
        try:
            port = int(next(filter(None, (re.search(rb"127\.0\.0\.1:(\d+)", line) for line in gateway.stdout)))[1])
            print(f"start: {time.perf_counter() - started:.2f} s (target 1.5)")
            resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{gateway.pid}/status").read_text())
            print(f"idle: {int(resident[1]) / 1024:.0f} MB (target 120)")
            for size in sizes:
                direct, through = (statistics.median(turn_seconds(each, size)) for each in (upstream.server_port, port))
                print(f"{size:,} messages: adds {1_000 * (through - direct):.1f} ms")
        finally:
            gateway.terminate()


def measure_listing(environment):
    store = onward.Store(Path(environment["ONWARD_HOME"], "onward.db"))
    for number in range(SESSIONS):
        with onward.Session(f"chat-{number}", config={}, store=store) as session:
            session.prepare({"model": "local", "messages": [{"role": "user", "content": text(25)}]})
            session.record({"choices": [{"message": {"role": "assistant", "content": text(60)}}]})
    started = time.perf_counter()
    listed = subprocess.run([*ONWARD, "sessions", "--json", "--limit", "all"], env=environment, capture_output=True)
    seconds = time.perf_counter() - started
    print(f"sessions --json, {json.loads(listed.stdout)['count']:,} sessions: {seconds:.2f} s (target 0.7)")


def main():
    random.seed(0)
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"ONWARD_HOME": home}
        measure_gateway(environment, [int(size) for size in sys.argv[1:]] or [10, 1_000, 10_000])
        measure_listing(environment)


if __name__ == "__main__":
    main()
