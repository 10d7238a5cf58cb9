"""Matches a host and a path against Ingress rules."""

from typing import NamedTuple

from graphs.models.kubernetes.network import IngressObject, IngressPath
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, gather_lists
from graphs.targets.services import resolve_service

PATTERN_CHARACTERS = frozenset("()[]*+?$|")


class IngressRoute(NamedTuple):
    namespace: str
    host: str  # empty for any host
    path: str  # empty for the default backend
    exact: bool
    service: str


async def list_routes(directory: Directory, namespace: str | None, name: str | None) -> list[IngressRoute]:
    """List the rules of the Ingresses named `name` that have a Service as their backend."""
    return [
        IngressRoute(ingress.namespace, host, path.path, path.path_type == "Exact", path.service)
        for ingress in await directory.find_objects(IngressObject, namespace, name)
        for host, path in (
            *((rule.host, path) for rule in ingress.rules for path in rule.paths),
            ("", IngressPath(service=ingress.default_service)),
        )
        if path.service
    ]


def match_routes(routes: list[IngressRoute], host: str | None, path: str | None) -> list[IngressRoute]:
    if host:
        known_hosts = {route.host for route in routes}
        best_host = next((name for name in (host, f"*.{host.partition('.')[2]}", "") if name in known_hosts), None)
        routes = [route for route in routes if route.host == best_host]
    if path is None:
        return routes
    if exact_routes := [route for route in routes if route.path == path]:
        return exact_routes
    prefix_routes = [route for route in routes if _matches_prefix(route, path)]
    max_length = max((len(route.path) for route in prefix_routes), default=0)
    # Controllers interpret patterns differently, so any pattern that may match remains a candidate.
    patterns = [route for route in routes if (stem := _get_stem(route.path)) != route.path and path.startswith(stem)]
    return [route for route in prefix_routes if len(route.path) == max_length] + patterns


async def resolve_host(directory: Directory, host: str, path: str | None) -> list[TargetMatch]:
    """Resolve `host` and `path` through the rules of all Ingresses, ignoring rules that specify no host."""
    routes = [route for route in await list_routes(directory, None, None) if route.host]
    return await resolve_routes(directory, match_routes(routes, host, path))


async def resolve_routes(directory: Directory, routes: list[IngressRoute]) -> list[TargetMatch]:
    services = {(route.namespace, route.service) for route in routes}
    return await gather_lists(resolve_service(directory, namespace, name) for namespace, name in services)


def _matches_prefix(route: IngressRoute, path: str) -> bool:
    return not route.exact and f"{path}/".startswith(f"{route.path.rstrip('/')}/")


def _get_stem(path: str) -> str:
    end = next((index for index, character in enumerate(path) if character in PATTERN_CHARACTERS), None)
    return path if end is None else path[:end].rstrip(".")
