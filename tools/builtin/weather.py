"""The get_weather tool, which uses Open-Meteo: https://open-meteo.com/en/docs"""

import json
import os
from typing import Annotated, Any, Literal
from urllib.parse import urlencode
lazy from http.client import HTTPException
lazy from urllib.error import HTTPError
lazy from urllib.request import urlopen

from pydantic import StringConstraints

from tools import ToolError, tool
from tools.secrets import describe_exception, redact_secrets

REQUEST_TIMEOUT_SECONDS = 10
MAX_RESPONSE_BYTES = 1_000_000
# For each endpoint: the setting that overrides its base URL, and its default host.
ENDPOINT_SERVERS = {
    "search": ("SAYSO_GEOCODING_URL", "geocoding-api.open-meteo.com"),
    "forecast": ("SAYSO_WEATHER_URL", "api.open-meteo.com"),
}
WEATHER_VARIABLES = {
    "temperature": "temperature_2m",
    "feels_like": "apparent_temperature",
    "humidity": "relative_humidity_2m",
    "wind": "wind_speed_10m",
}
WMO_CODES = {
    (0,): "clear",
    (1,): "mainly clear",
    (2,): "partly cloudy",
    (3,): "overcast",
    (45, 48): "fog",
    (51, 53, 55): "drizzle",
    (56, 57): "freezing drizzle",
    (61,): "light rain",
    (63,): "rain",
    (65,): "heavy rain",
    (66, 67): "freezing rain",
    (71, 77): "light snow",
    (73,): "snow",
    (75,): "heavy snow",
    (80, 81, 82): "rain showers",
    (85, 86): "snow showers",
    (95,): "thunderstorm",
    (96, 99): "thunderstorm with hail",
}

Json = dict[str, Any]


def _check_weather_service() -> str:
    _fetch_json("search", name="Berlin", count=1)
    _fetch_json("forecast", latitude=0, longitude=0, current="temperature_2m")
    return "Open-Meteo"


@tool(read_only=True, deadline=30, check=_check_weather_service)
def get_weather(
    city: Annotated[str, StringConstraints(strip_whitespace=True, min_length=2, max_length=100)],
    unit: Literal["celsius", "fahrenheit"] = "celsius",
) -> Json:
    """Get the weather in a city right now. Use it for present conditions: it gives no forecast or history.

    Args:
        city: A city's name. If several share it, add the country or state after a comma, as in Paris, Texas.
        unit: The unit of temperature. With fahrenheit, the wind is in miles per hour.
    """
    # The response omits "results" if no location matches.
    if not (locations := _fetch_json("search", name=city, count=5).get("results")):
        raise ToolError(f"No city named {city!r} was found by the geocoding API. Check the spelling of city.")
    location, *other_locations = locations
    forecast = _fetch_json(
        "forecast",
        latitude=location["latitude"],
        longitude=location["longitude"],
        current=",".join([*WEATHER_VARIABLES.values(), "weather_code"]),
        temperature_unit=unit,
        wind_speed_unit="kmh" if unit == "celsius" else "mph",
        timezone="auto",
    )
    current_weather, units = forecast["current"], forecast["current_units"]
    return {
        "place": _format_location_name(location),
        "local_time": current_weather["time"],
        "conditions": next(
            (
                description
                for wmo_codes, description in WMO_CODES.items()
                if current_weather["weather_code"] in wmo_codes
            ),
            "unknown",
        ),
        **{
            result_key: f"{current_weather[variable]} {units[variable]}"
            for result_key, variable in WEATHER_VARIABLES.items()
            if current_weather[variable] is not None
        },
        "other_places_of_this_name": [
            _format_location_name(other_location)
            for other_location in other_locations
            if other_location["name"] == location["name"]
        ],
        "source": "Open-Meteo.com (CC BY 4.0)",
    }


def _format_location_name(location: Json) -> str:
    return ", ".join(
        dict.fromkeys(location[field_name] for field_name in ("name", "admin1", "country") if location.get(field_name))
    )


def _fetch_json(endpoint: str, **query: object) -> Json:
    url_setting, host = ENDPOINT_SERVERS[endpoint]
    if api_key := os.environ.get("SAYSO_WEATHER_KEY"):
        host, query["apikey"] = f"customer-{host}", api_key
    base_url = (os.environ.get(url_setting) or f"https://{host}").rstrip("/")
    try:
        with urlopen(f"{base_url}/v1/{endpoint}?{urlencode(query)}", timeout=REQUEST_TIMEOUT_SECONDS) as response:
            return json.loads(response.read(MAX_RESPONSE_BYTES))
    except HTTPError as error:
        with error:
            error_body = redact_secrets(error.read(MAX_RESPONSE_BYTES).decode(errors="replace"))[:300]
        raise ToolError(f"The weather service returned HTTP {error.code}: {error_body}") from None
    except (OSError, HTTPException, ValueError) as error:
        raise ToolError(
            f"The weather API returned no valid response for /v1/{endpoint}: {describe_exception(error)}"
        ) from None
