"""The HTTP client for all requests to a server that are not timed."""

from collections.abc import Mapping

import httpx


def client_for(
    url: str, api_key: str | None, *, timeout: float, headers: Mapping[str, str] | None = None
) -> httpx.Client:
    all_headers = httpx.Headers({"Authorization": f"Bearer {api_key}"} if api_key else {})
    all_headers.update(headers)
    return httpx.Client(
        base_url=url,
        headers=all_headers,
        trust_env=False,
        verify=url.startswith("https") and httpx.create_ssl_context(),
        timeout=timeout,
        # llama.cpp drops connections that are used twice.
        limits=httpx.Limits(max_keepalive_connections=0),
    )
