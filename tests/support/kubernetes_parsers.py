"""Derives domain objects from manifests, as `KubernetesCluster` does. Metadata that a test omits is filled in."""

import json

from graphs.models.kubernetes.nodes import NodeObject
from graphs.models.kubernetes.pods import PodObject
from integrations.kubernetes import gitops, objects, templates, workloads
from integrations.kubernetes.managed_fields import ManagedMeta

METADATA = {"name": "web", "namespace": "shop", "uid": "1"}
APPLICATION_SCHEMAS = {"Argo CD": gitops.ArgoApplication, "Flux": gitops.Kustomization, "Flux Helm": gitops.HelmRelease}


def parse_object(schema, item):
    return schema.model_validate_json(json.dumps(item | {"metadata": METADATA | item.get("metadata", {})}))


def parse_pod(target, item):
    return objects.build_pod(target, parse_object(PodObject, item))


def parse_node(item):
    return objects.build_node(parse_object(NodeObject, item))


def parse_workload(kind, item):
    return workloads.build_workload(kind, parse_object(workloads.WorkloadObject, item))


def parse_template(spec):
    return templates.build_template(templates.TemplateSpec.model_validate(spec))


def parse_application(reference, item):
    return gitops.build_application(reference, parse_object(APPLICATION_SCHEMAS[reference.tool], item))


def detect_gitops(kind, metadata):
    return gitops.detect_gitops(kind, ManagedMeta.model_validate(METADATA | metadata))
