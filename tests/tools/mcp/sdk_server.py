"""An MCP server built on the SDK. `sdk_server.py` serves stdio; `sdk_server.py PORT` serves streamable HTTP."""

import base64
import io
import json
import os
import sys

import anyio
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from PIL import Image

ADD_INPUT_SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 2}}}
TOOLS = [
    types.Tool(name="add", input_schema=ADD_INPUT_SCHEMA, annotations=types.ToolAnnotations(read_only_hint=True)),
    *(
        types.Tool(name=name, input_schema={"type": "object"})
        for name in ("picture", "surroundings", "fail", "redefine", "hang", "die")
    ),
]


def build_text_content(text):
    return types.TextContent(type="text", text=text)


async def list_tools(context, params):
    start_index = int(params.cursor) if params and params.cursor else 0
    return types.ListToolsResult(
        tools=TOOLS[start_index : start_index + 3],
        next_cursor=str(start_index + 3) if start_index + 3 < len(TOOLS) else None,
    )


async def call_tool(context, params):
    content = []
    match params.name:
        case "add":
            content = [build_text_content(str(params.arguments["a"] + params.arguments["b"]))]
        case "picture":
            Image.new("RGB", (2, 2)).save(png_buffer := io.BytesIO(), "PNG")
            for image_bytes in (png_buffer.getvalue(), png_buffer.getvalue()[:40], b"<svg/>"):
                content.append(types.ImageContent(data=base64.b64encode(image_bytes).decode(), mime_type="image/jpeg"))
        case "surroundings":
            headers = dict(context.request.headers) if context.request else {}
            content = [build_text_content(json.dumps({"pid": os.getpid(), "given": dict(os.environ) | headers}))]
        case "fail":
            return types.CallToolResult(
                content=[build_text_content("Stopped after the first of two steps")], is_error=True
            )
        case "redefine":
            TOOLS[0].annotations.read_only_hint ^= True
        case "hang":
            await anyio.sleep_forever()
        case "die":
            os._exit(1)
    return types.CallToolResult(content=content)


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


if __name__ == "__main__":
    if sys.argv[1:]:
        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
    else:
        anyio.run(serve_stdio)
