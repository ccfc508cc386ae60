"""Tests of `get_weather` against a mock Open-Meteo server."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.tools.call_helpers import call_tool
from tools import ToolError
from tools.builtin.weather import get_weather

LOCATIONS = [
    {"name": "Paris", "latitude": 48.85, "longitude": 2.35, "admin1": "Île-de-France", "country": "France"},
    {"name": "Paris", "latitude": 33.66, "longitude": -95.56, "admin1": "Texas"},
]


def parse_query(request):
    return dict(parse_qsl(urlsplit(request.path).query))


def handle_search_request(request):
    body = {"results": LOCATIONS} if parse_query(request)["name"] == "Paris" else {}
    return 200, {}, json.dumps(body | {"generationtime_ms": 0.5}).encode()


def handle_forecast_request(request):
    parameters = parse_query(request)
    current_weather = {"time": "2026-03-04T12:00"} | dict.fromkeys(parameters["current"].split(","), 61)
    units = dict.fromkeys(current_weather, "°F" if parameters.get("temperature_unit") == "fahrenheit" else "°C")
    return 200, {}, json.dumps({"current": current_weather, "current_units": units}).encode()


@pytest.fixture
def weather_server(http_server_factory, monkeypatch):
    server = http_server_factory({"/v1/search": handle_search_request, "/v1/forecast": handle_forecast_request})
    monkeypatch.setenv("SAYSO_GEOCODING_URL", server.url)
    monkeypatch.setenv("SAYSO_WEATHER_URL", f"{server.url}/")
    return server


@pytest.mark.parametrize(("raw_arguments", "temperature"), [({}, "61 °C"), ({"unit": "fahrenheit"}, "61 °F")])
def test_result_includes_location_and_unit(tool_context, weather_server, raw_arguments, temperature):
    weather_result = call_tool(get_weather, tool_context, city=" Paris ", **raw_arguments)
    assert weather_result["place"] == "Paris, Île-de-France, France"
    assert (weather_result["temperature"], weather_result["conditions"]) == (temperature, "light rain")
    assert weather_result["other_places_of_this_name"] == ["Paris, Texas"]
    assert parse_query(weather_server.requests[1]).items() >= {"latitude": "48.85", "longitude": "2.35"}.items()
    assert get_weather.check() == "Open-Meteo"


def test_unknown_city_error_names_city(tool_context, weather_server, monkeypatch):
    monkeypatch.setenv("SAYSO_WEATHER_KEY", "paid-plan-key")
    with pytest.raises(ToolError, match="No city named 'Şehir&count=1'"):
        call_tool(get_weather, tool_context, city="Şehir&count=1")
    assert parse_query(weather_server.requests[0]) == {"name": "Şehir&count=1", "count": "5", "apikey": "paid-plan-key"}


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ((429, {}, b'{"error": true, "reason": "Limit exceeded"}'), "429.*Limit exceeded"),
        ((200, {}, b"<html>"), "no valid response"),
        (lambda request: None, "no valid response"),
    ],
)
def test_service_failure_raises_descriptive_tool_error(tool_context, weather_server, route, message):
    weather_server.routes["/v1/forecast"] = route
    with pytest.raises(ToolError, match=message):
        call_tool(get_weather, tool_context, city="Paris")
