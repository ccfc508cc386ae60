"""Helpers that the tests and the benchmarks share: temporary servers, the mock API and API clients."""
