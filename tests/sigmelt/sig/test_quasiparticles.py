"""Z and Γ against self-energies for which both are known."""

import numpy as np
import pytest
from msgspec.structs import replace

import toy
from commands import EXAMPLE
from fermi_liquids import encoded, of_poles, of_spectrum, second_order
from in_process import records_of, shell
from sigmelt.sig.quasiparticles import quasiparticles

# Σ = 4/(z − 2) + 3/(z + 3) − 0.05i near zero, so Z = 1/(1 + 4/4 + 3/9).
METAL = [4, 3, 10], [2, -3, -200j]


@pytest.mark.parametrize("beta_per_eV", [40, 100])
def test_poles_and_a_constant_damping_give_their_closed_form(tmp_path, beta_per_eV):
    toy.save(tmp_path / "a.h5", [encoded(of_poles(beta_per_eV, *METAL))])
    (found,) = records_of("sig-view a.h5 --quasiparticles", tmp_path)[0]["quasiparticles"]
    assert abs(found["weight"] - 3 / 7) < found["weight_error"] < 0.01
    assert abs(found["scattering_rate_eV"] - 0.05 * 3 / 7) < found["scattering_rate_error_eV"] < 0.002


def test_the_references_by_kramers_kronig_agree_with_the_closed_form():
    exact = of_poles(20, [4, 3], [2 - 1j, -3 - 2j])
    summed = of_spectrum(20, lambda e: -(4 / (e - 2 + 1j) + 3 / (e + 3 + 2j)).imag)
    assert (summed.weight, summed.rate_eV) == pytest.approx((exact.weight, exact.rate_eV), rel=1e-4)


def test_the_errors_cover_noisy_fermi_liquids():
    random = np.random.default_rng(0)
    pulls = []
    for _ in range(20):
        liquid = second_order(random, 20)
        found = quasiparticles(encoded(liquid, 1e-3, random, copies=3))[0]
        if found.weight:
            pulls.append((found.weight - liquid.weight) / found.weight_error)
            pulls.append((found.scattering_rate_eV - liquid.rate_eV) / found.scattering_rate_error_eV)
    assert len(pulls) >= 24 and np.mean(np.abs(pulls) < 2) >= 0.9


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (encoded(of_poles(40, [4], [0.01])), "sharp pole"),
        (encoded(of_poles(2.32, [4, 3], [1 - 1.5j, -1 - 1.5j])), "do not fix|rises"),
        (encoded(of_poles(40, [-4], [2])), "not negative"),
        (replace(encoded(of_poles(40, *METAL)), converged=False), "not converged"),
        (replace(encoded(of_poles(40, *METAL)), coverage=1.0), "a start"),
    ],
    ids=["Mott insulator", "5000 K", "not causal", "unconverged", "predicted"],
)
def test_what_the_data_cannot_fix_is_withheld(record, reason):
    (found,) = quasiparticles(record)
    assert found.weight is found.scattering_rate_eV is None
    assert any(words in found.withheld_reason for words in reason.split("|"))


def test_hot_iron_oxide_is_drawn_and_its_weights_are_withheld(tmp_path):
    command = f"sig-encode {EXAMPLE}/done/feo-12.6 | sig-view --quasiparticles --plot sigma.png"
    done = shell(command, tmp_path, ok=(1,))
    assert done.stderr.count("withheld") == 5 and (tmp_path / "sigma.png").stat().st_size
