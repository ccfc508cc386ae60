"""Host grants, request handling and transport for the http_request tool."""
