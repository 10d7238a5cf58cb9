"""The Slack adapter: sends cards, and receives clicks and commands."""
