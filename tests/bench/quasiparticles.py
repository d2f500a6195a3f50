"""How often the true Z and Γ lie within their stated errors, on draws that did not set those errors."""

import numpy as np

from bench.common import table
from fermi_liquids import encoded, hubbard_bands, power_law, second_order
from sigmelt.sig.quasiparticles import quasiparticles

FAMILIES = {"power laws": power_law, "Hubbard bands": hubbard_bands, "second order": second_order}
TEMPERATURES_K = (300, 600, 1200, 2500, 5000)
NOISES_EV = (0, 3e-4, 3e-3)
DRAWS = 14


def cases():
    """Yield the family, the temperature, and if given, the misses in errors and the error of Z."""
    random = np.random.default_rng(2027)
    for name, family in FAMILIES.items():
        for kelvin in TEMPERATURES_K:
            for _ in range(DRAWS):
                liquid = family(random, 11604.5 / kelvin)
                for noise_eV in NOISES_EV:
                    found = quasiparticles(encoded(liquid, noise_eV, random))[0]
                    result = found.weight and [
                        abs(found.weight - liquid.weight) / found.weight_error,
                        abs(found.scattering_rate_eV - liquid.rate_eV) / found.scattering_rate_error_eV,
                        found.weight_error / found.weight,
                    ]
                    yield name, f"{kelvin} K", result


def main():
    found = list(cases())
    rows = []
    for label in [*FAMILIES, *(f"{kelvin} K" for kelvin in TEMPERATURES_K), "all"]:
        own = [result for *keys, result in found if label in (*keys, "all")]
        given = np.array([result for result in own if result])
        cells = [""] * 4
        if len(given):
            within = [", ".join(f"{share:.0%}" for share in (given[:, :2] < n).mean(axis=0)) for n in (1, 2)]
            cells = [*within, f"{given[:, :2].max():.1f}", f"{np.median(given[:, 2]):.1%}"]
        rows.append([label, f"{len(given)} of {len(own)}", *cells])
    table(
        ["", "given", "within one error: Z, Γ", "within two", "worst, in errors", "median error of Z"], rows
    )


if __name__ == "__main__":
    main()
