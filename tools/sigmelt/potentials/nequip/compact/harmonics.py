"""Code for real spherical harmonics, as a polynomial in z times the real or imaginary part of (x + iy)^m.

Two layers only ever take dot products within one degree, so any orthogonal basis gives e3nn's energy. Each
degree's squares sum to one.
"""

from collections.abc import Callable, Iterator, Sequence
from math import factorial, sqrt
from typing import Any

from numpy.polynomial import Legendre, Polynomial

from ..vectors import Term, Vector, dot


def harmonics(l_max: int, unit: Sequence[Vector], factor: Vector) -> Iterator[tuple[int, Term]]:
    """Yield each harmonic's place, l² + l + m, and its value times `factor`."""
    x, y, z = unit
    powers = _powers(z, l_max)
    for m, (cosine, sine) in enumerate(_turns(x, y, l_max, factor)):
        for degree in range(m, l_max + 1):
            polar = dot(_polar(degree, m).coef.tolist(), powers[: degree - m + 1])
            yield degree**2 + degree + m, cosine * polar
            if m:
                yield degree**2 + degree - m, sine * polar


def unit_gradient(l_max: int, unit: Sequence[Vector], d_harmonic: Callable[[int], Term]) -> list[Any]:
    """Return the derivatives by x, y and z, from those by the harmonics. Only the part across counts."""
    x, y, z = unit
    powers = _powers(z, l_max)
    d_x = d_y = d_z = 0.0
    lower: Any = 0.0, 0.0
    for m, (cosine, sine) in enumerate(_turns(x, y, l_max, 1.0)):
        degrees = range(max(m, 1), l_max + 1)
        polars = [_polar(degree, m) for degree in degrees]
        values, slopes = (
            [dot(p.coef.tolist(), powers[: len(p)]) for p in each]
            for each in (polars, [polar.deriv() for polar in polars])
        )
        d_cosines, d_sines = ([d_harmonic(n**2 + n + sign * m) for n in degrees] for sign in (1, -1))
        d_z = dot([cosine, sine], [dot(d_cosines, slopes), dot(d_sines, slopes)], d_z)
        real, imaginary = (dot(each, values) * m for each in (d_cosines, d_sines))
        d_x = dot(lower, [real, imaginary], d_x)
        d_y = dot(lower, [imaginary, real * -1], d_y)
        lower = cosine, sine
    return [d_x, d_y, d_z]


def _polar(degree: int, m: int) -> Any:
    scale = sqrt((2 if m else 1) * factorial(degree - m) / factorial(degree + m))
    return Legendre.basis(degree).convert(kind=Polynomial).deriv(m) * scale


def _powers(z: Vector, highest: int) -> list[Any]:
    powers: list[Any] = [1.0, z]
    for n in range(2, highest + 1):
        powers.append(powers[n // 2] * powers[n - n // 2])
    return powers


def _turns(x: Vector, y: Vector, highest: int, factor: Term) -> Iterator[tuple[Any, Any]]:
    cosine: Any = factor
    sine: Any = 0.0
    minus_y = y * -1
    for _ in range(highest + 1):
        yield cosine, sine
        cosine, sine = x * cosine + minus_y * sine, y * cosine + x * sine
