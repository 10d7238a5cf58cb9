"""Normalizes the text of a question and detects its language."""

import html
import re
import unicodedata

from graphs.errors import DeclinedError
from graphs.masking import mask_secrets
from graphs.models.questions import Language

MAX_QUESTION_LENGTH = 500
MENTION = re.compile(r"<[@!][^<>]*>")
# Slack turns payments.shop into a link, and #payments into a channel.
LABELLED_LINK = re.compile(r"<[^<>|]*\|([^<>]*)>")
EMOJI = re.compile(r"(?<!\S)(?::[a-z_]+:)+(?!\S)|[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]")
HAN = re.compile("[\u4e00-\u9fff]")


def normalize_question(raw_text: str) -> str:
    if len(raw_text) > MAX_QUESTION_LENGTH:
        reason = f"A question may have {MAX_QUESTION_LENGTH} characters."
        raise DeclinedError(reason, f"问题最多 {MAX_QUESTION_LENGTH} 个字符。")
    text = html.unescape(LABELLED_LINK.sub(r"\1", MENTION.sub(" ", raw_text)))
    text = mask_secrets(" ".join(unicodedata.normalize("NFKC", EMOJI.sub(" ", text)).split()))
    return re.sub("[\u2018\u2019]", "'", text).lower()


def detect_language(text: str) -> Language:
    return "zh" if HAN.search(text[:MAX_QUESTION_LENGTH]) else "en"
