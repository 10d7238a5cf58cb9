"""Reads the admission rules and missing objects that could reject a workload's next pod. Needs no write permission."""

import asyncio
from collections.abc import Awaitable
from typing import Annotated

from graphs.errors import BackendError, NotAllowedError
from graphs.masking import mask_secrets
from graphs.models.admission import Admission, AdmissionRule
from graphs.models.cluster import Resources, Workload, matches_selector
from graphs.models.kubernetes import KubernetesObject, KubernetesSchema, ListQuery, MaskedText
from graphs.models.kubernetes.base import NULL_AS_EMPTY, LabelSelector, build_selector, read_nested
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.kubernetes.pods import ClaimMetadata, PodObject
from integrations.kubernetes.managed_fields import ManagedObject
from integrations.kubernetes.reader import ApiReader
from integrations.kubernetes.resources import compute_pod_resources

ADMISSION_API = "admissionregistration.k8s.io/v1"
POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"


class ResourceRule(KubernetesSchema):
    api_groups: frozenset[str] = frozenset()
    operations: frozenset[str] = frozenset()
    resources: frozenset[str] = frozenset()
    scope: str = ""

    @property
    def matches_pod_creation(self) -> bool:
        is_pod = self.api_groups & {"", "*"} and self.resources & {"pods", "pods/*", "*", "*/*"}
        return bool(is_pod and self.operations & {"CREATE", "*"}) and self.scope != "Cluster"


class Webhook(KubernetesSchema):
    name: MaskedText
    rules: tuple[ResourceRule, ...] = ()
    failure_policy: str = ""
    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()
    match_conditions: tuple[KubernetesSchema, ...] = ()
    service_namespace: str = read_nested("", "clientConfig", "service", "namespace")
    service_name: str = read_nested("", "clientConfig", "service", "name")


class AdmissionObject(ManagedObject):
    def __init_subclass__(cls, *, kind: str, plural: str) -> None:
        super().__init_subclass__(api_version=ADMISSION_API, plural=plural, kind=kind, is_namespaced=False)


class MutatingWebhooks(AdmissionObject, kind="MutatingWebhookConfiguration", plural="mutatingwebhookconfigurations"):
    webhooks: tuple[Webhook, ...] = ()


class ValidatingWebhooks(
    MutatingWebhooks, kind="ValidatingWebhookConfiguration", plural="validatingwebhookconfigurations"
):
    pass


class AdmissionPolicy(AdmissionObject, kind="ValidatingAdmissionPolicy", plural="validatingadmissionpolicies"):
    rules: tuple[ResourceRule, ...] = read_nested((), "spec", "matchConstraints", "resourceRules")


class PolicyBinding(
    AdmissionObject, kind="ValidatingAdmissionPolicyBinding", plural="validatingadmissionpolicybindings"
):
    policy_name: str = read_nested("", "spec", "policyName")
    actions: tuple[str, ...] = read_nested((), "spec", "validationActions")


class LimitRange(ManagedObject, api_version="v1", plural="limitranges", kind="LimitRange"):
    pass


class Namespace(ManagedObject, api_version="v1", plural="namespaces", kind="Namespace", is_namespaced=False):
    pass


class ServiceAccount(KubernetesObject, api_version="v1", plural="serviceaccounts", kind="ServiceAccount"):
    pass


class PriorityClass(
    KubernetesObject,
    api_version="scheduling.k8s.io/v1",
    plural="priorityclasses",
    kind="PriorityClass",
    is_namespaced=False,
):
    pass


class RuntimeClass(
    KubernetesObject, api_version="node.k8s.io/v1", plural="runtimeclasses", kind="RuntimeClass", is_namespaced=False
):
    pass


class Endpoint(KubernetesSchema):
    addresses: tuple[str, ...] = ()
    uid: str = read_nested("", "targetRef", "uid")
    is_ready: bool | None = read_nested(None, "conditions", "ready")


class EndpointSlice(KubernetesObject, api_version="discovery.k8s.io/v1", plural="endpointslices"):
    endpoints: Annotated[tuple[Endpoint, ...], NULL_AS_EMPTY] = ()


REQUIRED_SCHEMAS: frozendict[str, type[KubernetesObject]] = frozendict(
    (schema.kind, schema) for schema in (ServiceAccount, PriorityClass, RuntimeClass, ClaimMetadata)
)


class AdmissionReader:
    """Reads the `Admission` of `workload` once. With `include_policies`, it also reads admission policies, of which
    only the change time is evaluated."""

    def __init__(self, reader: ApiReader, workload: Workload, include_policies: bool) -> None:
        self._include_policies = include_policies
        self._reader, self._namespace, self._template = reader, workload.target.namespace, workload.template
        self._forbidden_kinds: set[str] = set()

    async def read_admission(self, sample_pod: str | None) -> Admission:
        """Return the `Admission`, including the resources of the running pod named `sample_pod`."""
        rules, missing, pod_resources = await asyncio.gather(
            self._read_rules(),
            asyncio.gather(*(self._find_missing_object(kind, name) for kind, name in self._template.required_objects)),
            self._read_pod_resources(sample_pod),
        )
        return Admission(
            rules=tuple(rules),
            missing_objects=tuple(filter(None, missing)),
            forbidden_kinds=tuple(sorted(self._forbidden_kinds)),
            pod_resources=pod_resources,
        )

    async def _read_if_allowed[T](self, kind: str, request: Awaitable[T]) -> T | None:
        """Return the result of `request`, or None if `kind` is forbidden or this API server does not have it."""
        try:
            return await request
        except NotAllowedError:
            self._forbidden_kinds.add(kind)
        except BackendError as error:
            if error.status != 404:
                raise
        return None

    async def _get_object[T: KubernetesObject](self, schema: type[T], name: str) -> T | None:
        return await self._read_if_allowed(schema.kind, self._reader.get_object(schema, self._namespace, name))

    async def _list_objects[T: KubernetesObject](self, schema: type[T]) -> list[T]:
        request = self._reader.list_objects(schema, ListQuery(self._namespace))
        return await self._read_if_allowed(schema.kind, request) or []

    async def _read_pod_resources(self, name: str | None) -> Resources:
        pod = await self._reader.get_object(PodObject, self._namespace, name) if name else None
        return compute_pod_resources(pod.spec, pod.status) if pod else {}

    async def _find_missing_object(self, kind: str, name: str) -> str | None:
        """Return `kind` and `name` as text if that object is missing or being deleted. Return None if it exists or if
        reading `kind` is forbidden."""
        item = await self._get_object(REQUIRED_SCHEMAS[kind], name)
        is_present = item and not item.metadata.deletion_timestamp
        return None if is_present or kind in self._forbidden_kinds else f"{kind} {mask_secrets(name)}"

    async def _read_rules(self) -> list[AdmissionRule]:
        namespace, mutating, validating, policies = await asyncio.gather(
            self._get_object(Namespace, self._namespace),
            self._list_objects(MutatingWebhooks),
            self._list_objects(ValidatingWebhooks),
            self._read_policies(),
        )
        if not namespace:  # its labels decide which webhooks apply
            return policies
        if namespace.labels.get(POD_SECURITY_LABEL, "privileged") != "privileged":
            changed_at = namespace.metadata.get_change_time("metadata", "labels", POD_SECURITY_LABEL)
            policies.append(AdmissionRule(name="the namespace's Pod Security level", changed_at=changed_at))
        webhooks = (
            self._read_webhook(configuration, webhook)
            for configuration in (*mutating, *validating)
            for webhook in configuration.webhooks
            if any(rule.matches_pod_creation for rule in webhook.rules)
            and matches_selector(webhook.namespace_selector.requirements, namespace.labels)
        )
        return [*policies, *await asyncio.gather(*webhooks)]

    async def _read_policies(self) -> list[AdmissionRule]:
        if not self._include_policies:
            return []
        limit_ranges, policies, bindings = await asyncio.gather(
            self._list_objects(LimitRange), self._list_objects(AdmissionPolicy), self._list_objects(PolicyBinding)
        )
        pod_policies = {item.name: item for item in policies if any(rule.matches_pod_creation for rule in item.rules)}
        return [_build_policy_rule(limit_range) for limit_range in limit_ranges] + [
            _build_policy_rule(pod_policies[binding.policy_name], binding)
            for binding in bindings
            if binding.policy_name in pod_policies and "Deny" in binding.actions
        ]

    async def _read_webhook(self, configuration: ManagedObject, webhook: Webhook) -> AdmissionRule:
        namespace, service = webhook.service_namespace, webhook.service_name
        fails_closed = webhook.failure_policy != "Ignore"
        return AdmissionRule(
            name=f"admission webhook {webhook.name}",
            changed_at=configuration.metadata.get_change_time(),
            object_selector=webhook.object_selector.requirements,
            fails_closed=fails_closed,
            is_conditional=bool(webhook.match_conditions),
            service=f"{namespace}/{service}" if service else None,
            ready_endpoints=await self._read_endpoints(namespace, service) if service and fails_closed else None,
        )

    async def _read_endpoints(self, namespace: str, name: str) -> tuple[str, ...] | None:
        """Return the ready endpoints of Service `name`, or None if they are forbidden or it is an ExternalName."""
        query = ListQuery(namespace, build_selector({"kubernetes.io/service-name": name}))
        try:
            service, slices = await asyncio.gather(
                self._reader.get_object(ServiceObject, namespace, name), self._reader.list_objects(EndpointSlice, query)
            )
        except NotAllowedError:
            return None
        if service and service.spec.type == "ExternalName":
            return None
        endpoints = (endpoint for item in slices for endpoint in item.endpoints if endpoint.is_ready is not False)
        return tuple(endpoint.uid or endpoint.addresses[0] for endpoint in endpoints)


def _build_policy_rule(policy: ManagedObject, *bindings: ManagedObject) -> AdmissionRule:
    """Return a rule with the name of `policy`, and the latest change time among `policy` and `bindings`."""
    changed_at = max(item.metadata.get_change_time() for item in (policy, *bindings))
    return AdmissionRule(name=f"{policy.kind} {mask_secrets(policy.name)}", changed_at=changed_at)
