from graphs.errors import BackendError


class NotificationRejectedError(BackendError):
    """The destination permanently rejected this notification. It may accept later ones."""


class PartialDeliveryError(BackendError):
    """Some recipients received the notification, and each retry sends them a duplicate."""


class InvalidDestinationError(Exception):
    """A destination setting is invalid. The message names the key and never includes its value."""
