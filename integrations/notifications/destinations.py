"""Builds the notification destinations from the settings."""

from integrations.notifications.errors import InvalidDestinationError
from integrations.notifications.settings import ReportSettings
from integrations.notifications.webhook import WebhookDestination
lazy from integrations.notifications.apprise_destination import AppriseDestination


def build_apprise_destinations(settings: ReportSettings) -> dict[str, AppriseDestination]:
    urls = {f"reports.apprise.{name}": url for name, url in settings.apprise.items() if url}
    try:
        return {name: AppriseDestination(name, url, settings.timeout) for name, url in urls.items()}
    except ModuleNotFoundError as error:
        message = f"reports.apprise needs {error.name}. In the checkout: pip install '.[reports]'"
        raise InvalidDestinationError(message) from None


def build_webhook_destination(settings: ReportSettings) -> WebhookDestination | None:
    url, secret = settings.webhook.url, settings.webhook.secret
    return WebhookDestination(url, secret, settings.timeout) if url and secret else None
