"""Implements the `KubernetesReader` port. Validates external text before use in a path or a selector."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from graphs.errors import BackendError
from graphs.models.cluster import Requirement, Selector, matches_selector
from graphs.models.kubernetes import KubernetesObject, KubernetesSchema, ListQuery
from graphs.models.kubernetes.base import MASKED_VALUE_PREFIX
from integrations.kubernetes.api import KubernetesApi, translate_parse_errors

PAGE_SIZE = 500
MAX_LIST_RESTARTS = 2
NAME_PATTERN = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
LABEL_VALUE_PATTERN = re.compile(r"([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?")
KEY_PATTERN = re.compile(rf"({NAME_PATTERN.pattern}/)?(?=.){LABEL_VALUE_PATTERN.pattern}")
FIELD_VALUE_PATTERN = re.compile(r"[A-Za-z0-9_.:/-]{0,253}")
LABEL_FORMATS = frozendict(In="{} in ({})", NotIn="{} notin ({})", Exists="{}", DoesNotExist="!{}")
FIELD_OPERATORS = frozendict(In="=", NotIn="!=")

type Resource = type[KubernetesObject]


class ApiReader:
    """Reads objects from the API server. A method's `resource` selects the path if several kinds share `schema`."""

    def __init__(self, api: KubernetesApi, scope: str | None = None) -> None:
        self._api, self.scope = api, scope

    @property
    def default_namespace(self) -> str:
        return self.scope or self._api.namespace

    async def get_object[T: KubernetesObject](
        self, schema: type[T], namespace: str | None, name: str, resource: Resource | None = None
    ) -> T | None:
        path = build_resource_path(resource or schema, namespace, name)
        if not (NAME_PATTERN.fullmatch(name) and _is_valid_query(ListQuery(namespace))):
            return None
        response = await self._api.send_request("GET", path, accept=_get_media_type(schema, "PartialObjectMetadata"))
        return None if response.status == 404 else response.parse_body(schema)

    async def list_objects[T: KubernetesObject](self, schema: type[T], query: ListQuery) -> list[T]:
        return await self.map_objects(schema, query, lambda item: item)

    async def map_objects[T: KubernetesObject, Result](
        self, schema: type[T], query: ListQuery, convert: Callable[[T], Result | None], resource: Resource | None = None
    ) -> list[Result]:
        """Apply `convert` to each object that matches `query`, and return the results that are not None. Only one page
        of objects is in memory at a time."""
        resource = resource or schema
        path = build_resource_path(resource, query.namespace)
        # The API server has the original label values, so masked requirements are evaluated here.
        masked_labels = tuple(filter(has_masked_value, query.labels))
        query = query._replace(labels=tuple(term for term in query.labels if term not in masked_labels))
        if not _is_valid_query(query):
            return []
        accept = _get_media_type(schema, "PartialObjectMetadataList")
        results: list[Result] = []
        token, restart_count = "", 0
        while True:
            response = await self._api.send_request("GET", path, _build_parameters(query, token), accept=accept)
            if response.status == 410 and token and restart_count < MAX_LIST_RESTARTS:
                # The snapshot was compacted. The token in the 410 would continue on a different snapshot.
                results, token, restart_count = [], "", restart_count + 1
                continue
            if response.status == 404 and resource.is_custom:
                return []
            page = response.parse_body(_get_page_schema(schema))
            with translate_parse_errors():
                items = (item for item in page.items or () if matches_selector(masked_labels, item.labels))
                results += [result for result in map(convert, items) if result is not None]
            if not (next_token := page.metadata.get("continue")):
                return results
            if next_token == token:
                raise BackendError("Kubernetes answered with the same page again.")
            token = next_token
            del page, response


class _ListPage[T](KubernetesSchema):
    metadata: dict[str, Any]
    items: list[T] | None


@cache  # pydantic's own cache is weak, and building a validator takes milliseconds
def _get_page_schema(schema: Resource) -> type[_ListPage[Any]]:
    return _ListPage[schema]  # type: ignore[valid-type]


def build_resource_path(resource: Resource, namespace: str | None, *parts: str) -> str:
    """Return the API path of `resource`, followed by `parts`: a name and a subresource."""
    resource.require_readable()
    scope = ("namespaces", namespace) if namespace and resource.is_namespaced else ()
    return "/".join(["/apis" if resource.api_group else "/api", resource.api_version, *scope, resource.plural, *parts])


def has_masked_value(requirement: Requirement) -> bool:
    return any(value.startswith(MASKED_VALUE_PREFIX) for value in requirement.values)


def format_selector(labels: Selector) -> str:
    return ",".join(LABEL_FORMATS[term.operator].format(term.key, ",".join(term.values)) for term in labels)


def _build_parameters(query: ListQuery, token: str) -> dict[str, str]:
    fields = (f"{term.key}{FIELD_OPERATORS[term.operator]}{value}" for term in query.fields for value in term.values)
    parameters = {
        "labelSelector": format_selector(query.labels),
        "fieldSelector": ",".join(fields),
        "limit": str(PAGE_SIZE),
        "continue": token,
    }
    return {name: value for name, value in parameters.items() if value}


def _is_valid_query(query: ListQuery) -> bool:
    rules = ((query.labels, LABEL_FORMATS, LABEL_VALUE_PATTERN), (query.fields, FIELD_OPERATORS, FIELD_VALUE_PATTERN))
    names = [name for term in query.fields if term.key == "metadata.name" for name in term.values]
    return all(map(NAME_PATTERN.fullmatch, [query.namespace, *names] if query.namespace else names)) and all(
        term.operator in operators and KEY_PATTERN.fullmatch(term.key) and all(map(pattern.fullmatch, term.values))
        for selector, operators, pattern in rules
        for term in selector
    )


def _get_media_type(schema: Resource, partial_kind: str) -> str:
    is_metadata_only = schema.model_fields.keys() == {"metadata"}
    return f"application/json;as={partial_kind};g=meta.k8s.io;v=v1" if is_metadata_only else "application/json"
