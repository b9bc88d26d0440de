"""Runs a test on both routes that a small logistic problem can take."""

import pytest


@pytest.fixture(params=["small_set", "single_steps"])
def route(request):
    if request.param == "single_steps":
        request.getfixturevalue("single_steps")
