"""Builds a collector for any Kubernetes kind from its schema."""

from collections.abc import Callable

from graphs.analysis.case import Case, CaseCollector
from graphs.analysis.collector import Collector
from graphs.errors import NotAllowedError
from graphs.models.kubernetes import KubernetesObject, ListQuery
from graphs.models.rbac import build_rules
from graphs.ports import ReadContext


def build_list_collector[T: KubernetesObject](
    key: str, schema: type[T], build_query: Callable[[Case], ListQuery] = lambda case: ListQuery(case.target.namespace)
) -> CaseCollector[list[T]]:
    """Return the collector of the `schema` objects that `build_query` selects, by default in the target's namespace.

    In a namespace-scoped installation, a forbidden cluster-scoped kind has no result and leaves no gap.
    """
    schema.require_readable()

    async def fetch_objects(context: ReadContext, case: Case) -> list[T] | None:
        try:
            return await context.kubernetes.list_objects(schema, build_query(case))
        except NotAllowedError:
            if schema.is_namespaced or not context.kubernetes.scope:
                raise
            return None

    rules = build_rules("list", schema.api_group, schema.plural, is_namespaced=schema.is_namespaced)
    return Collector(key, key.replace("_", " "), list[schema], fetch_objects, rules)  # type: ignore[valid-type]
