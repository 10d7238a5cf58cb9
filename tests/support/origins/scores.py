"""Accuracy counters for origin rankings."""

from dataclasses import astuple, dataclass

from graphs.models.origins import ServiceRanking


@dataclass
class RankingScore:
    case_count: int = 0
    top_1_count: int = 0
    top_3_count: int = 0
    confident_count: int = 0
    confident_correct_count: int = 0

    def add_ranking(self, ranking: ServiceRanking, origin: str | None) -> None:
        top_services = [candidate.service for candidate in ranking.candidates[:3]]
        is_correct = top_services[:1] == [origin]
        self.case_count += 1
        self.top_1_count += is_correct
        self.top_3_count += origin in top_services
        self.confident_count += ranking.confident
        self.confident_correct_count += ranking.confident and is_correct

    def __add__(self, other: RankingScore) -> RankingScore:
        return RankingScore(
            *(count + other_count for count, other_count in zip(astuple(self), astuple(other), strict=True))
        )

    def __str__(self) -> str:
        cases = self.case_count or 1
        return (
            f"{self.case_count:4} cases  top-1 {self.top_1_count / cases:.2f}  top-3 {self.top_3_count / cases:.2f}  "
            f"confident {self.confident_count / cases:.2f}, right in "
            f"{self.confident_correct_count} of {self.confident_count}"
        )
