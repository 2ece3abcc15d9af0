"""A fixture for the many tests that find a fault, and have no use for the small test that is written for it."""

import pytest


@pytest.fixture(autouse=True)
def without_small_tests(monkeypatch):
    monkeypatch.setattr("mcmcdebug.api.reproducer.search.with_small_test", lambda session, user, found, file: found)
