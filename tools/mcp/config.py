"""Loading and validation of the MCP configuration file in SAYSO_MCP_CONFIG."""

import json
import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pydantic

from tools.errors import ToolLoadError
from tools.secrets import MIN_SECRET_LENGTH, URL_PASSWORD_PATTERN

VARIABLE_PATTERN = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
SECRET_NAME_PATTERN = re.compile(r"key|token|secret|passw|auth|credential|cookie", re.IGNORECASE)
MAX_SERVER_NAME_LENGTH = 32


class _RawServerConfig(pydantic.BaseModel, coerce_numbers_to_str=True, defer_build=True):
    """One entry of `mcpServers`. Unknown keys such as `autoApprove` are ignored, so clients can share a file."""

    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = "."
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    timeout: float = pydantic.Field(120, alias="timeoutSeconds", gt=0, le=3600)


@dataclass(frozen=True, eq=False)
class ServerConfig:
    name: str
    command: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: Path
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    timeout_seconds: float
    # The server's URL or command before variable expansion. Its tools' fingerprints include it.
    address: list[str] = field(repr=False)
    secrets: list[str] = field(repr=False)

    def redact_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[hidden]")
        return text


def load_server_configs() -> dict[str, ServerConfig]:
    return _read_config_file(path) if (path := os.environ.get("SAYSO_MCP_CONFIG", "").strip()) else {}


@cache
def _read_config_file(config_path: str) -> dict[str, ServerConfig]:
    path = Path(config_path).expanduser().absolute()
    try:
        config_json = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else f"not valid JSON: {error}"
        raise ToolLoadError(f"SAYSO_MCP_CONFIG: {path}: {reason}") from None
    if not (isinstance(config_json, dict) and isinstance(config_json.get("mcpServers"), dict)):
        raise ToolLoadError(
            f'SAYSO_MCP_CONFIG: {path} must contain a JSON object of the form {{"mcpServers": {{"name": {{...}}}}}}'
        )
    server_configs: dict[str, ServerConfig] = {}
    for server_name, raw_config in config_json["mcpServers"].items():
        try:
            server_config = _parse_server_config(server_name, raw_config, path.parent)
            if server_config and server_configs.setdefault(server_config.name, server_config) is not server_config:
                raise ValueError(
                    f"duplicate tool prefix: another server's tools also have the prefix {server_config.name}__*"
                )
        except pydantic.ValidationError as error:
            reasons = "; ".join(
                f"{'.'.join(map(str, error_detail['loc']))}: {error_detail['msg']}" for error_detail in error.errors()
            )
            raise ToolLoadError(f"SAYSO_MCP_CONFIG: server {server_name}: {reasons}") from None
        except ValueError as error:
            raise ToolLoadError(f"SAYSO_MCP_CONFIG: server {server_name}: {error}") from None
    return server_configs


def _parse_server_config(raw_name: str, raw_config: Any, config_directory: Path) -> ServerConfig | None:
    if not isinstance(raw_config, dict):
        raise ValueError("the entry must be an object with a command or a url")
    if (parsed_config := _RawServerConfig.model_validate(raw_config)).disabled:
        return None
    # A server name never contains "__", so a tool name can be split at its first "__".
    server_name = re.sub(r"[^A-Za-z0-9-]+", "_", raw_name).strip("_")
    if not 0 < len(server_name) <= MAX_SERVER_NAME_LENGTH:
        raise ValueError(f"the server name must have 1 to {MAX_SERVER_NAME_LENGTH} letters, digits, _ or -")
    if bool(parsed_config.command) == bool(parsed_config.url):
        raise ValueError("the entry must have either a command or a url")
    if parsed_config.type == "sse":
        raise ValueError("type is sse, but the SSE transport is not supported: use the server's streamable HTTP url")
    named_values: list[tuple[str, str]] = []

    def expand_variables(text: str) -> str:
        for variable, _ in VARIABLE_PATTERN.findall(text):
            named_values.append((variable, os.environ.get(variable, "")))
        return VARIABLE_PATTERN.sub(_get_variable_value, text)

    command = [expand_variables(argument) for argument in (parsed_config.command, *parsed_config.args)]
    url = expand_variables(parsed_config.url)
    env = {key: expand_variables(value) for key, value in parsed_config.env.items()}
    headers = {key: expand_variables(value).strip() for key, value in parsed_config.headers.items()}
    if url and not re.match(r"https?://[^/]", url):
        raise ValueError("url must start with http:// or https://")
    named_values += [*env.items(), *headers.items(), *parse_qsl(urlsplit(url).query)]
    secrets = {
        secret_candidate
        for key, value in named_values
        if SECRET_NAME_PATTERN.search(key)
        for secret_candidate in (value, value.rpartition(" ")[2])
    }
    secrets |= {match[2] for text in (url, *command, *env.values()) for match in URL_PASSWORD_PATTERN.finditer(text)}
    return ServerConfig(
        name=server_name,
        command=command if parsed_config.command else [],
        env=env,
        cwd=config_directory / Path(expand_variables(parsed_config.cwd)).expanduser(),
        url=url,
        headers=headers,
        timeout_seconds=parsed_config.timeout,
        address=[parsed_config.url.partition("?")[0], parsed_config.command, *parsed_config.args],
        secrets=sorted((secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH), key=len, reverse=True),
    )


def _get_variable_value(match: re.Match[str]) -> str:
    if (value := os.environ.get(match[1]) or match[2]) is None:
        raise ValueError(f"the environment variable ${{{match[1]}}} is not set")
    return value
