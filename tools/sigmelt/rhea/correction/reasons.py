"""A summary of why frames were rejected."""

import re
from collections import Counter
from collections.abc import Iterable


def rejection_lines(reasons: Iterable[str | None]) -> list[str]:
    """The commonest kinds of reason, each by an example. None is a frame that was not rejected."""
    examples: dict[str, str] = {}
    counts = Counter(examples.setdefault(re.sub(r"[\d.]+", "", r)[:40], r) for r in reasons if r)
    return [f"{count} rejected, as in: {example}" for example, count in counts.most_common(8)]
