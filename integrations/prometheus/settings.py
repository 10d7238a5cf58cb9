"""Prometheus connection settings and per-service metric overrides."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, HttpUrl, model_validator

from graphs.models.policy import Duration, SettingsSection
from integrations.http.settings import HeaderSecret, HeaderText, LabelName, Secret
from integrations.prometheus.family import MetricFamily
from integrations.prometheus.placeholders import require_known_placeholders

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
PromQL = Annotated[str, Field(min_length=1), AfterValidator(require_known_placeholders)]


class PrometheusSettings(SettingsSection):
    url: HttpUrl | None = Field(
        None, description="Required. With any prefix: `/prometheus` for Mimir, `/select/0/prometheus` for vmselect"
    )
    timeout: Duration = Field(timedelta(seconds=10), description="The timeout of each query, from when it is sent")
    # Enough for all queries of one diagnosis; Prometheus's default limit is 20.
    concurrency: int = Field(
        8,
        ge=1,
        le=256,
        description="The maximum concurrent queries in each process. Further queries wait for as long as Prometheus "
        "keeps responding",
    )
    tenant: HeaderText = Field(None, description="Sent in the tenant header")
    tenant_header: HeaderName = Field("X-Scope-OrgID", description="The name of the tenant header")
    headers: dict[HeaderName, HeaderSecret] = Field(
        {}, description="Other headers, by name. The values are treated as secrets"
    )
    token: HeaderSecret = Field(None, description="A bearer token")
    token_file: Path | None = Field(
        None, description="A file with the token, read for each request so that it can rotate"
    )
    username: str | None = Field(None, description="The user name for basic authentication, instead of a token")
    password: Secret = Field(None, description="The password for basic authentication")
    ca_file: Path | None = Field(None, description="A private CA, in PEM")
    cluster_label: LabelName = Field("cluster", description="The label that holds `cluster_value`")
    cluster_value: str | None = Field(
        None, description="For a store that holds several clusters. Added to every selector"
    )
    pod_label: LabelName = Field("pod", description="The label to try first for a request metric's pod")
    namespace_label: LabelName = Field(
        "namespace", description="The label to try first for a request metric's namespace"
    )
    families: dict[str, MetricFamily] = Field(
        {}, description="[Your own families](metrics.md#your-own-family) of request metrics, by name"
    )

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if sum(value is not None for value in (self.token, self.token_file, self.username)) > 1:
            raise ValueError("set only one of token, token_file and username")
        if (self.username is None) != (self.password is None):
            raise ValueError("set username and password together")
        if self.cluster_label != "cluster" and not self.cluster_value:
            raise ValueError("cluster_label needs cluster_value")
        return self


class ServiceMetrics(SettingsSection):
    family: Annotated[str, AfterValidator(str.lower)] | None = Field(None, description="Use only this family")
    service: str | None = Field(
        None, description="The Service that the ingress names, if it is not called like the workload"
    )
    requests: PromQL | None = Field(
        None, description="PromQL for requests per second, by `pod` or for the whole service. It replaces the family"
    )
    errors: PromQL | None = Field(
        None, description="PromQL for failed requests per second. Set it together with `requests`"
    )
    latency: PromQL | None = Field(
        None, description="With `requests`: the mean, in seconds. Pods' means are averaged with equal weight"
    )
    tail: PromQL | None = Field(None, description="With `latency`: the `$quantile` quantile, in seconds")
    backlog: PromQL | None = Field(None, description="PromQL for the amount of queued work. Its series are summed")

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if bool(self.requests) != bool(self.errors):
            raise ValueError("set requests and errors together")
        if self.requests and self.family:
            raise ValueError("set either family or requests")
        if self.latency and not self.requests:
            raise ValueError("latency needs requests and errors")
        if self.tail and not self.latency:
            raise ValueError("tail needs latency")
        return self
