"""A server of chat completions that sleeps for each token. Usage: standin.py PORT, with its habits in habits.json."""

import fcntl
import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HABITS = json.loads(Path("habits.json").read_text())
READY_AT = time.monotonic() + HABITS.get("loading", 0)
running = []


def note(**facts):
    with open(os.environ["STANDIN_LOG"], "a") as log:
        log.write(json.dumps({"pid": os.getpid(), "folder": Path.cwd().name, **facts}) + "\n")


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        health = HABITS.get("health", 200 if time.monotonic() > READY_AT else 503)
        self.send_response(health if self.path == "/health" else 200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][0]["content"]
        running.append(prompt)
        note(body=body, at_once=len(running))
        fault = HABITS.get("fault") if int(prompt.partition(".")[0]) > 2 else None
        if fault == "status" or time.monotonic() < READY_AT:
            return self.send_error(500, "No room in the cache")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b": keepalive\n\n")
        self.send_delta({"role": "assistant", "content": ""})
        time.sleep(HABITS.get("prefill", 0))
        size = HABITS.get("chunk", 1)
        if fault == "short" and len(running) > 1:
            body["max_tokens"] //= 2
        for _ in range(body["max_tokens"] // size):
            time.sleep(size * HABITS.get("gap", 0.001))
            self.send_delta({"content": None})
            # As in a real server, a batch changes the text.
            word = HABITS.get("word", "word ") if len(running) == 1 else f"{time.time_ns() % 10**4:04} "
            self.send_delta({HABITS.get("field", "content"): size * word} if fault != "silence" else {})
        running.remove(prompt)
        self.finish_stream(fault, body["max_tokens"])

    def finish_stream(self, fault, tokens):
        if fault == "death":
            print("The engine has crashed", file=sys.stderr)
            # The child keeps the connection open.
            if os.fork():
                os._exit(7)
            note(child=os.getpid())
            time.sleep(600)
        if fault in ("data", "error"):
            self.wfile.write(f'{fault}: {{"error": {{"message": "Out of blocks"}}}}\n\n'.encode())
        if fault != "cut":
            self.send_delta({}, "abort" if fault == "abort" else "length")
        if HABITS.get("usage", True):
            self.send_chunk({"choices": [], "usage": {"completion_tokens": tokens}})
        self.wfile.write(b"data: [DONE]\n\n")

    def send_delta(self, delta, finish_reason=None):
        self.send_chunk({"choices": [{"delta": delta, "finish_reason": finish_reason}], "usage": None})

    def send_chunk(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


if __name__ == "__main__":
    if HABITS.get("fault") == "start":
        sys.exit("The weights are missing")
    if HABITS.get("takes_all_memory"):
        fcntl.flock(os.open(os.environ["STANDIN_LOG"], os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    note(child=subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
