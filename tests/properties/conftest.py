"""The quick and long modes of the property tests, and a tally of how the fits ended."""

from collections import Counter

import pytest

_outcomes = Counter()


@pytest.fixture
def tally():
    return _outcomes


def pytest_terminal_summary(terminalreporter):
    if _outcomes:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in _outcomes.most_common())
        terminalreporter.write_line(f"{_outcomes.total()} generated problems: {counts}")
