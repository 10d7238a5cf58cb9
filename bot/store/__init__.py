"""Repositories for all persistent state except the graph's checkpoints."""

from bot.store.alerts import AlertRepository
from bot.store.audit import AuditRepository
from bot.store.chat_messages import MessageRepository
from bot.store.clicks import ClickRepository
from bot.store.database import Database, create_driver
from bot.store.digests import DigestRepository
from bot.store.events import EventRepository
from bot.store.explanations import ExplanationRepository
from bot.store.history import HistoryRepository
from bot.store.inbox import InboxRepository
from bot.store.incidents import IncidentRepository
from bot.store.inspections import InspectionRepository
from bot.store.key_values import KeyValueStore, UserGroupCache
from bot.store.ledger import StoredLedger
from bot.store.outbox import OutboxRepository
from bot.store.questions import QuestionRepository
from bot.store.retention import RetentionRepository
from bot.store.runs import RunRepository
from bot.store.silences import SilenceRepository
from bot.store.stats import StatsRepository
from bot.store.token_usage import DatabaseTokenUsageStore


class Store:
    def __init__(self, url: str, cluster: str = "") -> None:
        self.database = database = Database(create_driver(url, cluster))
        self.read, self.write = database.read, database.write
        self.inbox = InboxRepository(database)
        self.alerts = AlertRepository(database)
        self.incidents = IncidentRepository(database)
        self.runs = RunRepository(database)
        self.clicks = ClickRepository(database)
        self.questions = QuestionRepository(database)
        self.ledger = StoredLedger(database)
        self.outbox = OutboxRepository(database)
        self.digests = DigestRepository(database)
        self.messages = MessageRepository(database)
        self.silences = SilenceRepository(database)
        self.events = EventRepository(database)
        self.explanations = ExplanationRepository(database)
        self.token_usage = DatabaseTokenUsageStore(database)
        self.inspections = InspectionRepository(database)
        self.key_values = KeyValueStore(database)
        self.user_groups = UserGroupCache(database)
        self.history = HistoryRepository(database)
        self.stats = StatsRepository(database)
        self.audit = AuditRepository(database)
        self.retention = RetentionRepository(database)

    def close(self) -> None:
        self.database.close()
