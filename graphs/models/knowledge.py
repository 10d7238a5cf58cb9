"""The result types of a runbook search."""

from graphs.models.base import Model


class Passage(Model):
    file: str  # relative to the runbook directory
    headings: tuple[str, ...]  # outermost first
    text: str  # masked

    @property
    def citation(self) -> str:
        return " > ".join([self.file, *self.headings])


class RunbookSearchResult(Model):
    passages: tuple[Passage, ...]  # only sufficiently relevant matches
    file_count: int  # files searched
    skipped: tuple[str, ...] = ()  # skipped files, each with the reason
