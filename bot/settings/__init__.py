"""Settings models. Values come from `triaged.yaml`, overridden by TRIAGED_SECTION__KEY environment variables."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, SecretStr
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from graphs.models import policy
from graphs.models.cluster import Target
from graphs.models.policy import Duration, LongDuration, Namespace, Policy, ServiceKey, ServicePolicy, SettingsSection
from integrations.alertmanager import AlertmanagerSettings
from integrations.http.settings import Secret
from integrations.llm.settings import ModelSettings
from integrations.loki import LokiSettings
from integrations.notifications.settings import ReportSettings
from integrations.prometheus.settings import PrometheusSettings, ServiceMetrics
from integrations.sources import SourceSettings
from integrations.traces import TraceSettings


def _validate_slack_id(value: str) -> str:
    if not re.fullmatch(r"[UWS](?=.*\d)[A-Z0-9]{2,20}", value.upper()):
        raise ValueError(f"{value!r} is not a Slack id; user ids start with U or W, and user group ids with S")
    return value.upper()


def _validate_database_url(url: SecretStr) -> SecretStr:
    if not re.fullmatch(r"sqlite:///[^?:][^?]*|(?i:postgres(ql)?(\+\w+)?)://\S+", url.get_secret_value()):
        raise ValueError("write sqlite:///relative.db, sqlite:////absolute.db or postgresql://USER:PASSWORD@HOST/NAME")
    return url


def _split_list_string(value: object) -> object:
    return re.findall(r"[^\s,\[\]\"']+", value) if isinstance(value, str) else value


ApproverIds = Annotated[
    tuple[Annotated[str, AfterValidator(_validate_slack_id)], ...], NoDecode, BeforeValidator(_split_list_string)
]
DatabaseUrl = Annotated[
    SecretStr, BeforeValidator(lambda url: str(url).strip()), AfterValidator(_validate_database_url)
]


class TeamSettings(SettingsSection):
    """The channel and the approvers for a workload. An unset key is inherited."""

    approvers: ApproverIds = Field((), description="Overrides the inherited list")
    channel: str = Field("", min_length=1, description="Overrides the inherited channel")
    second_approver: bool = Field(False, description="Overrides the inherited value")

    @property
    def required_approvals(self) -> int:
        return (2 if self.second_approver else 1) if self.approvers else 0


class ServiceSettings(ServicePolicy, TeamSettings):
    metrics: ServiceMetrics | None = None


class KubernetesSettings(SettingsSection):
    context: str | None = Field(None, description="The kubeconfig's context, if not the current one")
    namespace: Namespace | None = Field(None, description="Restricts all reads to this namespace")
    timeout: Duration = Field(timedelta(seconds=10), description="The timeout of each request, from when it is sent")
    concurrency: int = Field(
        16, ge=1, le=256, description="Concurrent reads per process. Writes have a separate limit of 2"
    )


class DatabaseSettings(SettingsSection):
    url: DatabaseUrl = Field(
        SecretStr("sqlite:///triaged.db"),
        description="SQLite supports one server. `postgresql://USER:PASSWORD@HOST/NAME` supports several replicas",
    )
    takeover: Annotated[Duration, policy.require_min_duration(timedelta(seconds=1))] = Field(
        timedelta(seconds=20), description="How long a replica may miss heartbeats before others take over its jobs"
    )

    @property
    def is_shared(self) -> bool:
        return not self.url.get_secret_value().startswith("sqlite")


class RetentionSettings(SettingsSection):
    incidents: LongDuration = Field(
        timedelta(days=90),
        description="The retention of a closed incident with its alerts and saved logs, and of an open incident's "
        "earlier runs",
    )
    recordings: LongDuration = Field(timedelta(days=7), description="Recordings, which use most of the storage")
    audit: LongDuration = Field(timedelta(days=400), description="The audit log")


class RunbookSettings(SettingsSection):
    directory: Path | None = Field(None, description="The directory of Markdown runbooks that questions search")


class ServerSettings(SettingsSection):
    host: str = Field("0.0.0.0", description="The address to listen on")
    port: int = Field(8080, ge=0, le=65535, description="The port for webhooks, pages, health checks and metrics")


class InboundWebhookSettings(SettingsSection):
    token: Secret = Field(None, description="The bearer token that alert sources send. Required to serve")
    previous: Secret = Field(
        None, description="A previous token or signing secret, which is still accepted during a rotation"
    )
    max_bytes: int = Field(4 * 2**20, ge=1024, description="The maximum size of a request body")
    sources: dict[str, SourceSettings] = {}


class WebSettings(SettingsSection):
    url: HttpUrl | None = Field(None, description="The server's URL for browsers. With it, cards link to their page")
    token: Secret = Field(
        None, description="Gives access to the list and every page. Without it, only a card's link works"
    )
    link_ttl: LongDuration = Field(timedelta(days=7), description="How long a card's link works after its latest check")


class SlackSettings(SettingsSection):
    channel: str | None = Field(None, description='An id, or a name in quotes: `"#on-call"`. Required to serve')
    api_url: HttpUrl = Field(HttpUrl("https://slack.com/api/"), description="The base URL of Slack's Web API")


class Settings(BaseSettings, Policy):
    model_config = SettingsConfigDict(env_prefix="TRIAGED_", env_nested_delimiter="__", env_ignore_empty=True)

    cluster: str | None = Field(
        None,
        description="The name at the start of every card. Defaults to the kubeconfig's context. If set, an alert with"
        " another `cluster` label is posted but not checked, unless the label names the target's own "
        "database cluster",
    )
    approvers: ApproverIds = Field(
        (), description="Slack ids of users (`U…`) and user groups (`S…`). With none, cards have no action buttons"
    )
    second_approver: bool = Field(
        False,
        description="A fix starts only after two different approvers have approved it. One approver can still deny or"
        " stop it",
    )
    namespaces: dict[Namespace, TeamSettings] = {}
    services: dict[ServiceKey, ServiceSettings] = {}
    prometheus: PrometheusSettings = PrometheusSettings()
    loki: LokiSettings = LokiSettings()
    traces: TraceSettings = TraceSettings()
    alertmanager: AlertmanagerSettings = AlertmanagerSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    database: DatabaseSettings = DatabaseSettings()
    retention: RetentionSettings = RetentionSettings()
    runbooks: RunbookSettings = RunbookSettings()
    server: ServerSettings = ServerSettings()
    webhooks: InboundWebhookSettings = InboundWebhookSettings()
    web: WebSettings = WebSettings()
    slack: SlackSettings = SlackSettings()
    reports: ReportSettings = ReportSettings()
    models: ModelSettings = ModelSettings()

    def resolve_team(self, target: Target | None, namespace: str = "") -> TeamSettings:
        """Return the team settings of `target`: service keys override namespace keys, which override top-level keys."""
        team = TeamSettings.model_construct(
            approvers=self.approvers, channel=self.slack.channel or "", second_approver=self.second_approver
        )
        namespace_team = self.namespaces.get(target.namespace if target else namespace)
        service_teams = policy.list_service_entries(self.services, target) if target else ()
        for entry in filter(None, [namespace_team, *service_teams]):
            team = team.model_copy(update=entry.model_dump(include=set(TeamSettings.model_fields), exclude_unset=True))
        return team

    @property
    def all_approvers(self) -> tuple[str, ...]:
        teams = [*self.namespaces.values(), *self.services.values()]
        return tuple(dict.fromkeys([*self.approvers, *(approver for team in teams for approver in team.approvers)]))

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


class SlackCredentials(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SLACK_", env_ignore_empty=True)

    bot_token: Secret = None
    app_token: Secret = None
    signing_secret: Secret = None
