"""The registry of experts and their topics."""

from graphs.questions.experts import inspection, knowledge, metrics, operations

EXPERTS = (metrics.EXPERT, inspection.EXPERT, operations.EXPERT, knowledge.EXPERT)
TOPICS = {topic.name: topic for expert in EXPERTS for topic in expert.topics}
EXPERT_BY_TOPIC = {topic.name: expert.name for expert in EXPERTS for topic in expert.topics}
