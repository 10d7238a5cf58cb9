"""The schema of a pod template, and the `PodTemplate` derived from it, which omits environment variable values."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field

from graphs.masking import mask_labels
from graphs.models.cluster import NODE_NAME_KEY, PodTemplate, Requirement, Toleration, TopologyRule
from graphs.models.kubernetes import KubernetesSchema, MaskedLabels, MaskedText
from graphs.models.kubernetes.base import NULL_AS_EMPTY, LabelSelector, SelectorExpression, build_selector, read_nested
from graphs.models.kubernetes.nodes import TaintSpec
from graphs.models.kubernetes.pods import ContainerSpec, PodSpec, Volume
from integrations.kubernetes.resources import compute_pod_resources

REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
HOST_PATTERN = r"[a-z][a-z0-9-]{0,62}(?:\.[a-z0-9-]{1,63}){0,6}"
URL_HOST_PATTERN = re.compile(rf"://(?:[^/\s]{{0,300}}@)?({HOST_PATTERN})(?![^/\s]*@)")
BARE_HOST_PATTERN = re.compile(rf"(?:^|,)({HOST_PATTERN})(?::\d{{2,5}})?(?=$|,)")
HOST_VARIABLE_PATTERN = re.compile(r"(?i)(HOST|HOSTNAME|ADDR|ADDRESS|ENDPOINT|SERVER|SERVICE|BROKER|URL|URI)E?S?$")


class ConfigReference(KubernetesSchema):
    name: str = Field("", validation_alias=AliasChoices("name", "secretName"))
    optional: bool | None = None


class ConfigSource(KubernetesSchema):
    """A volume, a projected volume's source, an `envFrom` entry or an environment variable."""

    config_map: ConfigReference | None = Field(
        None, validation_alias=AliasChoices("configMap", "configMapRef", AliasPath("valueFrom", "configMapKeyRef"))
    )
    secret: ConfigReference | None = Field(
        None, validation_alias=AliasChoices("secret", "secretRef", AliasPath("valueFrom", "secretKeyRef"))
    )


class EnvironmentVariable(ConfigSource):
    name: str
    value: str = ""


class TemplateVolume(Volume, ConfigSource):
    """A pod template's volume. A Rollout's can contain null values, because its CRD has no schema for volumes."""

    empty_dir: Annotated[KubernetesSchema | None, BeforeValidator(lambda options: options or {})] = None
    sources: Annotated[tuple[ConfigSource, ...], NULL_AS_EMPTY] = read_nested((), "projected", "sources")


class TemplateContainer(ContainerSpec):
    image: MaskedText = ""
    image_pull_policy: str = ""
    env: tuple[EnvironmentVariable, ...] = ()
    env_from: tuple[ConfigSource, ...] = ()


class NodeSelectorTerm(LabelSelector):
    match_fields: tuple[SelectorExpression, ...] = ()


class TopologyTerm(KubernetesSchema):
    """A topology spread constraint, or a pod affinity or anti-affinity term."""

    topology_key: str
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    when_unsatisfiable: str = ""
    max_skew: int = 1
    min_domains: int = 1
    node_affinity_policy: str = ""
    node_taints_policy: str = ""
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class TemplateSpec(PodSpec):
    """A pod template's spec. Never store an instance, because the values in `env` are not masked."""

    containers: Annotated[tuple[TemplateContainer, ...], NULL_AS_EMPTY] = ()
    init_containers: tuple[TemplateContainer, ...] = ()
    volumes: tuple[TemplateVolume, ...] = ()
    node_selector: MaskedLabels = frozendict()
    tolerations: tuple[TaintSpec, ...] = ()
    service_account_name: str = "default"
    priority_class_name: str = ""
    runtime_class_name: str = ""
    topology_spread_constraints: tuple[TopologyTerm, ...] = ()
    affinity_terms: tuple[TopologyTerm, ...] = read_nested((), "affinity", "podAffinity", REQUIRED_AFFINITY)
    anti_affinity_terms: tuple[TopologyTerm, ...] = read_nested((), "affinity", "podAntiAffinity", REQUIRED_AFFINITY)
    node_terms: tuple[NodeSelectorTerm, ...] | None = read_nested(
        None, "affinity", "nodeAffinity", REQUIRED_AFFINITY, "nodeSelectorTerms"
    )

    @property
    def all_containers(self) -> tuple[TemplateContainer, ...]:
        return (*self.containers, *self.init_containers)

    @property
    def config_sources(self) -> list[ConfigSource]:
        return [
            *self.volumes,
            *(source for volume in self.volumes for source in volume.sources),
            *(source for container in self.all_containers for source in (*container.env_from, *container.env)),
        ]

    @property
    def config_maps(self) -> list[ConfigReference]:
        return [source.config_map for source in self.config_sources if source.config_map]

    @property
    def secrets(self) -> list[ConfigReference]:
        return [source.secret for source in self.config_sources if source.secret]

    @property
    def hosts(self) -> tuple[str, ...]:
        """The host names in the containers' environment variables."""
        return tuple(dict.fromkeys(host for item in self.all_containers for host in _extract_hostnames(item)))


def build_template(spec: TemplateSpec, claim_templates: tuple[str, ...] = ()) -> PodTemplate:
    pulled_images = [container.image for container in spec.all_containers if container.image_pull_policy == "Always"]
    required = build_selector({**spec.node_selector, **({NODE_NAME_KEY: spec.node_name} if spec.node_name else {})})
    return PodTemplate(
        mutable_images=tuple(image for image in pulled_images if "@" not in image),
        empty_dirs=tuple(volume.name for volume in spec.volumes if volume.empty_dir),
        config_maps={reference.name: False for reference in spec.config_maps}
        | {reference.name: True for reference in spec.config_maps if not reference.optional},
        secrets=tuple(sorted({secret.name for secret in spec.secrets if secret.name and not secret.optional})),
        node_selectors=tuple(
            (*required, *term.requirements, *(Requirement(**dict(field)) for field in term.match_fields))
            for term in spec.node_terms or [NodeSelectorTerm()]
        ),
        tolerations=tuple(
            Toleration(key=item.key, value=None if item.operator == "Exists" else item.value, effect=item.effect)
            for item in spec.tolerations
        ),
        resources=compute_pod_resources(spec),
        one_per_node=any(spec.host_network or port.host_port for item in spec.all_containers for port in item.ports),
        topology_rules=tuple(_build_topology_rules(spec)),
        required_objects=tuple(_list_required_objects(spec)),
        claim_templates=claim_templates,
        always_pulls=bool(pulled_images),
        hosts=spec.hosts,
    )


def _build_topology_rules(spec: TemplateSpec) -> Iterator[TopologyRule]:
    """Yield the mandatory topology rules of `spec`. A rule without a selector matches no pods and is skipped."""
    terms = [
        *(("spread", term) for term in spec.topology_spread_constraints if term.when_unsatisfiable == "DoNotSchedule"),
        # Only pods in the workload's namespace are read, so cross-namespace affinity cannot be evaluated.
        *(("affinity", term) for term in spec.affinity_terms if not (term.namespaces or term.namespace_selector)),
        *(("anti_affinity", term) for term in spec.anti_affinity_terms),
    ]
    for kind, term in terms:
        if term.label_selector:
            yield TopologyRule(
                kind=kind,
                topology_key=term.topology_key,
                selector=term.label_selector.requirements,
                match_label_keys=term.match_label_keys,
                max_skew=term.max_skew,
                min_domains=term.min_domains,
                honors_affinity=kind == "spread" and term.node_affinity_policy != "Ignore",
                honors_taints=term.node_taints_policy == "Honor",
            )


def _list_required_objects(spec: TemplateSpec) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each object that a pod with `spec` needs to start, except ConfigMaps and Secrets."""
    if spec.service_account_name not in ("", "default"):  # a controller recreates the default
        yield "ServiceAccount", spec.service_account_name
    for kind, name in (("PriorityClass", spec.priority_class_name), ("RuntimeClass", spec.runtime_class_name)):
        if name:
            yield kind, name
    yield from (("PersistentVolumeClaim", volume.claim_name) for volume in spec.volumes if volume.claim_name)


def _extract_hostnames(container: TemplateContainer) -> Iterator[str]:
    for name, value in mask_labels({variable.name: variable.value for variable in container.env}).items():
        value = value.strip().lower()[:2000]
        yield from URL_HOST_PATTERN.findall(value)
        yield from BARE_HOST_PATTERN.findall(value) if HOST_VARIABLE_PATTERN.search(name) else ()
