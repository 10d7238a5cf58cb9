"""An index that finds the PodDisruptionBudgets or Services matching a label set without a linear scan."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter

from graphs.models.cluster import PodDisruptionBudget, matches_selector
from graphs.models.kubernetes.network import ServiceObject


class SelectorIndex[T: (PodDisruptionBudget, ServiceObject)]:
    def __init__(self, objects: Iterable[tuple[str, T]]) -> None:
        """Index each (namespace, object) pair of `objects` under the least used label that its selector requires."""
        self._items_by_key: dict[tuple[str, ...], list[T]] = defaultdict(list)
        for namespace, item in objects:
            exact = [term for term in item.selector if term.operator == "In" and len(term.values) == 1]
            keys: list[tuple[str, ...]] = [(namespace, term.key, term.values[0]) for term in exact]
            rarest_key = min(keys, key=lambda key: len(self._items_by_key[key]), default=(namespace,))
            self._items_by_key[rarest_key].append(item)

    def __call__(self, namespace: str, labels: Mapping[str, str]) -> list[T]:
        keys = [(namespace,), *((namespace, *label) for label in labels.items())]
        candidates = (item for key in keys for item in self._items_by_key.get(key, ()))
        return sorted((item for item in candidates if matches_selector(item.selector, labels)), key=attrgetter("name"))
