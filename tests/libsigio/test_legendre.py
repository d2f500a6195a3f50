import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

import toy
from crystals import rattled_fe
from libsigio.dmft.orbitals import harmonics_of_axes, real_from_complex, real_harmonics
from libsigio.legendre import basis, evaluate, matsubara_eV, pack_hermitian, unpack_hermitian


@pytest.mark.parametrize("n_legendre", [1, 31, 200, 600])
def test_the_basis_agrees_with_scipys_bessel_functions(n_legendre):
    n = np.array([*range(260), 999, 20_000])
    np.testing.assert_allclose(basis(n, n_legendre)[:, 1:], toy.transform(n, n_legendre), atol=1e-11)


def test_a_constant_in_imaginary_time_is_a_pole_at_zero():
    omega_eV = matsubara_eV(7.0, 50)
    np.testing.assert_allclose(evaluate(np.array([[3, -3.5]]), 7.0, omega_eV)[0], 3 + 1 / (1j * omega_eV))


@given(st.integers(0, 999))
def test_hermitian_coefficients_become_real_and_come_back(seed):
    blocks = toy.record(rattled_fe(0)).blocks[:1]
    numbers = np.array(blocks[0].components) - 1
    matrix = np.random.default_rng(seed).normal(size=(5, 5, 2)) @ [1, 1j]
    elements = np.zeros((100, 1), complex)
    elements[numbers, 0] = matrix + matrix.conj().T
    packed = pack_hermitian(elements, blocks)
    assert abs(packed.imag).max() < 1e-12
    np.testing.assert_allclose(unpack_hermitian(packed, blocks), elements, atol=1e-12)


@pytest.mark.parametrize("momentum", range(4))
def test_real_harmonics_are_scipys_and_rotate_orthogonally(momentum):
    points = Rotation.random(30, rng=1).apply([0, 0, 1])
    angles = np.arccos(points[:, 2:]), np.arctan2(points[:, 1:2], points[:, :1])
    theirs = sph_harm_y(momentum, np.arange(-momentum, momentum + 1), *angles) @ real_from_complex(momentum).T
    ours = real_harmonics(momentum, points)
    np.testing.assert_allclose(ours / np.linalg.norm(ours), theirs / np.linalg.norm(theirs), atol=1e-12)
    axes = Rotation.random(rng=2).as_matrix()
    turn = harmonics_of_axes(momentum, axes)
    np.testing.assert_allclose(turn @ turn.T, np.eye(2 * momentum + 1), atol=1e-12)
    np.testing.assert_allclose(ours @ turn.T, real_harmonics(momentum, points @ axes.T), atol=1e-12)
