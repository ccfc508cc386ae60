"""Serve a peer through the three endpoints of Sayso's API that `benchmarks.race` uses.

The comparison is biased towards the peer: this server has one process, no authentication, no audit trail, and an
in-memory list of pending calls. Run with `python -m benchmarks.peers.server NAME PORT`.
"""

import importlib
import sys
import uuid

from aiohttp import web

from benchmarks.peers.agent_loop import pending_run_ids

peer = importlib.import_module(f"benchmarks.peers.{sys.argv[1]}_peer")


async def submit_run(request: web.Request) -> web.Response:
    run_id = str(uuid.uuid4())
    await peer.submit_run(run_id, (await request.json())["prompt"])
    return web.json_response({"id": run_id}, status=201)


async def list_calls(request: web.Request) -> web.Response:
    run_ids = list(pending_run_ids)[: int(request.query.get("limit", 100))]
    return web.json_response({"items": [{"id": run_id, "digest": ""} for run_id in run_ids]})


async def decide_call(request: web.Request) -> web.Response:
    pending_run_ids.pop(request.match_info["id"], None)
    await peer.approve_run(request.match_info["id"])
    return web.json_response({})


async def get_health(request: web.Request) -> web.Response:
    return web.json_response({})


async def create_app() -> web.Application:
    await peer.start_peer()
    app = web.Application()
    app.add_routes(
        [
            web.post("/api/runs", submit_run),
            web.get("/api/calls", list_calls),
            web.post("/api/calls/{id}/decision", decide_call),
            web.get("/healthz", get_health),
        ]
    )
    return app


web.run_app(create_app(), host="127.0.0.1", port=int(sys.argv[2]), print=None, access_log=None)
