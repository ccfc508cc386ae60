"""A stdio MCP server for the 2025 protocol, written without the SDK so that it can list tools that the SDK rejects.

Its command-line argument is the tool list as JSON. Each tool returns its name, its arguments and the server's
PID.
"""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    params, response = request.get("params", {}), {"error": {"code": -32601, "message": "Method not found"}}
    if request["method"] == "initialize":
        protocol_fields = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        response = {"result": protocol_fields | {"serverInfo": {"name": "odd", "version": "1"}}}
    elif request["method"] == "tools/list":
        response = {"result": {"tools": json.loads(sys.argv[1]), "nextCursor": os.environ.get("CURSOR")}}
    elif request["method"] == "tools/call":
        call_details = {"name": params["name"], "arguments": params["arguments"], "pid": os.getpid()}
        response = {"result": {"content": [], "structuredContent": call_details}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
