"""HTTP utilities shared by the adapters: proxies, CAs, credentials, limits and error mapping."""
