"""Implementations for the probe tools: deterministic text, and a side effect that the mock API records."""

import hashlib
import json
import os
from http.client import HTTPConnection


def generate_text(size, seed):
    return hashlib.shake_128(str(seed).encode()).hexdigest(size // 2)


def record_side_effect(tag, **details):
    connection = HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    connection.request("POST", "/effect", json.dumps({"tag": tag, **details}).encode())
    return connection.getresponse().read().decode()
