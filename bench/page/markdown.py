"""Tables, and the marked places in a page that hold generated text."""

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence

MISSING = "–"  # noqa: RUF001
NOT_MEASURED = "Not measured."

_PLACE = re.compile(r"^<!-- generated: (\S+) -->\n.*?^<!-- end -->$", re.DOTALL | re.MULTILINE)


def number(value: float | None, form: str = ".2f") -> str:
    return MISSING if value is None else format(value, form)


def mean_and_worst(speeds: Sequence[float]) -> list[str]:
    return [number(statistics.geometric_mean(speeds)), number(min(speeds))]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Empty if there are no rows. A column with no figure is left out."""
    columns = [column for column in zip(headings, *rows, strict=True) if set(column[1:]) - {MISSING}]
    lines = [f"| {' | '.join(map(str, line))} |" for line in zip(*columns, strict=True)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]]) if lines else ""


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def fill(page: str, texts: Mapping[str, str]) -> str:
    """The page must have one place for each text."""
    if sorted(places := _PLACE.findall(page)) != sorted(texts):
        raise ValueError(f"its places are {places}, and should be {list(texts)}")
    return _PLACE.sub(lambda x: f"<!-- generated: {x[1]} -->\n\n{texts[x[1]] or NOT_MEASURED}\n\n<!-- end -->", page)
