"""A strict fake Slack server, to which the real slack-bolt connects over the network."""

from lab.slack.delivery import Ack
from lab.slack.files import File
from lab.slack.messages import Message
from lab.slack.standin import SlackStandIn

__all__ = ["Ack", "File", "Message", "SlackStandIn"]
