import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from sigmelt.fep.electrons import Electrons


@given(st.floats(600, 1900), st.floats(-0.1, 0.4))
def test_the_shifted_point_is_where_free_electron_phases_are_in_equilibrium(held_K, electronic_kB):
    """With F = −gamma T² / 2 for each phase, and ions whose entropy of melting is 1.1 k."""
    gamma = electronic_kB / held_K

    def melting_K(electrons_K):
        return brentq(lambda ions_K: 1200 - 1.1 * ions_K - gamma * electrons_K(ions_K) ** 2 / 2, 100, 3000)

    fixed_K = melting_K(lambda _: held_K)
    found = Electrons(held_K, electronic_kB).shift(fixed_K, 1.1)
    assert fixed_K + found.shift_K == pytest.approx(melting_K(lambda ions_K: ions_K), abs=1e-6)


def test_an_unknown_entropy_moves_nothing_and_widens_the_error():
    assert Electrons(1000).shift(1040, 1.1) == (0, pytest.approx(6))
    assert not Electrons(1000).is_near(1100) and Electrons(1000, 0.1).is_near(1100)
