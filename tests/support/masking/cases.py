"""Model-labelled lines. A line with § holds a secret there, a line without is ordinary, and ¶ is a line break."""

from pathlib import Path

from graphs.masking import MASK, mask_secrets

DIRECTORY = Path(__file__).parent
# A template is a miss if six consecutive characters of any of these values remain.
SECRETS = ("Vq4tRz81KmWx", "9f3c7a1e5b2d48c6a0e7f1b3d5c9e2a4", "maple42river", "xT9_k2-Lp0.qZ7vB")
FRAGMENT_LENGTH = 6


def load_cases(path: Path) -> tuple[list[str], list[str]]:
    """Return two lists from the file at `path`: the templates that contain a secret, and the ordinary lines."""
    lines = [line.replace("¶", "\n") for line in path.read_text("utf-8").splitlines() if line]
    return [line for line in lines if "§" in line], [line for line in lines if "§" not in line]


def find_misses(templates: list[str]) -> list[str]:
    """Return one example line for each of `templates` whose secret is not completely masked."""
    leaks = (
        [template.replace("§", secret) for secret in SECRETS if _leaks_secret(template, secret)]
        for template in templates
    )
    return [lines[0] for lines in leaks if lines]


def find_false_masks(lines: list[str]) -> list[str]:
    return [line for line in lines if mask_secrets(line).count(MASK) > line.count(MASK)]


def _leaks_secret(template: str, secret: str) -> bool:
    masked = mask_secrets(template.replace("§", secret))
    return any(secret[start : start + FRAGMENT_LENGTH] in masked for start in range(len(secret) - FRAGMENT_LENGTH + 1))
