"""Fixtures for the tests that build and train networks."""

import pytest

from training_fixtures import emt_frames


@pytest.fixture(scope="module")
def frames():
    return emt_frames(40)


@pytest.fixture
def state():
    from sigmelt.potentials.nequip.stock import nequip_state

    with nequip_state():
        yield
