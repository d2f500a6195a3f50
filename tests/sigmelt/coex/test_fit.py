import json
from contextlib import nullcontext

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import curve_fit

from commands import ROOT, read_records
from fuzzing import fuzz
from in_process import shell
from libsigio.errors import InputError
from libsigio.formats.melting_point import read_one_point, read_points
from schemas import schema_of
from sigmelt.coex.curve import CurvePoint, Data, curve_of, data_of, record_at
from sigmelt.coex.simon import fit_simon

PAPERS_GPA, WIDE_GPA = np.array([307.9, 322.9, 337.2, 352.4]), np.linspace(60, 400, 7)


def simon_K(pressures_GPa, t0_K=6167, a_GPa=298.73, c=2.43):
    return t0_K * ((pressures_GPa - 323.1) / a_GPa + 1) ** (1 / c)


def lines(pressures_GPa, **more):
    points = ({"pressure_GPa": p, "tm_K": simon_K(p), "tm_error_K": 42, **more} for p in pressures_GPa)
    return "".join(json.dumps(point) + "\n" for point in points)


def fit(text, options="--at 330", ok=(0,)):
    return read_records(shell(f"coex-fit {options}", stdin=text, ok=ok).stdout)


def test_the_papers_points_give_its_value_and_cannot_fix_its_parameters(tmp_path):
    inside, outside = fit(lines(PAPERS_GPA), f"--at 330 --at 380 --p0 323.1 --plot {tmp_path}/curve.png")
    jsonschema.validate(inside, schema_of(CurvePoint))
    assert round(inside["tm_K"]) == 6225 and 21 < inside["tm_error_K"] < 42 < outside["tm_error_K"]
    assert [inside[key] for key in ("t0_K", "a_GPa", "c")] == pytest.approx([6167, 298.73, 2.43])
    assert (inside["extrapolated"], outside["extrapolated"], inside["parameters_fixed"]) == (
        False,
        True,
        False,
    )
    assert (tmp_path / "curve.png").exists() and fit(lines(WIDE_GPA))[0]["parameters_fixed"]


def test_the_errors_are_those_of_scipy_in_the_usual_parameters():
    errors_K = np.linspace(20, 50, 7)
    tm_K = simon_K(WIDE_GPA) + 0.5 * np.random.default_rng(0).normal(0, errors_K)
    values, covariance = curve_fit(simon_K, WIDE_GPA, tm_K, [6000, 300, 2.4], errors_K, absolute_sigma=True)
    ours, errors = fit_simon(WIDE_GPA, tm_K, errors_K, 323.1).constants()
    assert ours == pytest.approx(values, rel=1e-5) and errors == pytest.approx(
        covariance.diagonal() ** 0.5, rel=1e-3
    )


def test_the_error_matches_the_scatter_where_the_exponent_is_open():
    rng, at_GPa, errors_K = np.random.default_rng(1), np.array([330.0]), np.full(4, 42.0)
    curves = [fit_simon(PAPERS_GPA, rng.normal(simon_K(PAPERS_GPA), 42), errors_K, 323) for _ in range(150)]
    misses = [(curve.temperatures_K(at_GPa) - simon_K(330)) / curve.errors_K(at_GPa) for curve in curves]
    assert 0.6 < np.sqrt(np.mean(np.square(misses))) < 1.15


@given(st.floats(300, 3000) | st.floats(-3000, -100), st.floats(0.5, 8))
def test_any_rising_or_falling_curve_is_recovered(a_GPa, c):
    curve = fit_simon(WIDE_GPA, simon_K(WIDE_GPA, 2000, a_GPa, c), np.ones(7), 100)
    assert curve.temperatures_K(np.array([323.1])) == pytest.approx(2000, rel=1e-5)


@pytest.mark.parametrize(("pressures", "at"), [([300, 350], 330), ([300, 300.01, 350], 330), (PAPERS_GPA, 0)])
def test_an_open_temperature_is_withheld(pressures, at):
    (record,) = fit(lines(pressures), f"--at {at}", ok=(1,))
    assert record["tm_K"] is None and record["withheld_reason"]


def test_a_point_given_twice_counts_once_and_a_failed_one_is_reported():
    failed = lines([400], status="no_coexistence", tm_K=None)
    text = "\ufeff" + (2 * lines(PAPERS_GPA) + "\n" + failed).replace("\n", "\r\n")
    assert fit(text, ok=(3,)) == fit(lines(PAPERS_GPA))


def test_two_potentials_are_not_pooled_unasked():
    text = lines(PAPERS_GPA[:2], potential_identity="a") + lines(PAPERS_GPA[2:], potential_identity="b")
    assert not fit(text, ok=(2,)) and fit(text, "--at 330 --pool")[0]["n_points"] == 4


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("formats/samples/melting-point/*")), ids=lambda path: path.name
)
def test_the_reader_judges_the_samples(path):
    with nullcontext() if path.name.startswith("valid") else pytest.raises(InputError):
        assert read_one_point(path).tm_K > 6000


def test_a_damaged_point_gives_a_curve_or_an_error(tmp_path):
    def read(path):
        data = data_of(list(read_points(path)))
        record_at(330, data, curve_of(data, None))

    (tmp_path / "points").write_text(lines(WIDE_GPA))
    fuzz(tmp_path / "points", lambda: read(tmp_path / "points"))


def test_typed_points_that_share_a_seed_all_count():
    assert fit(lines(WIDE_GPA, seed=1))[0]["n_points"] == 7


@pytest.mark.parametrize("key", ["tm_err_K", "tm_eror_K", "tm_sd", "error", "sigma_K", "dT"])
def test_a_misspelt_error_is_named(key):
    text = lines(WIDE_GPA).replace("tm_error_K", key)
    for points in text, text.replace("{", '{"format": "melting-point/1", '):
        assert f"{key} is not a field" in shell("coex-fit --at 330", stdin=points, ok=(2,)).stderr


@pytest.mark.parametrize("separator", [",", ";", "\t", "  ", ", "])
def test_tables_and_json_give_what_json_lines_do(separator):
    points = read_records(lines(WIDE_GPA))
    rows = [["Pressure_GPa", "TM_K", "tm_error_K"], [], *(point.values() for point in points), ["", "", ""]]
    table = "Melting of iron\r\n" + "".join(separator.join(map(str, row)) + "\r\n" for row in rows)
    assert fit(table) == fit(json.dumps(points, indent=1)) == fit(lines(WIDE_GPA))
    assert not fit(table.replace(".", ","), ok=(2,))


@pytest.mark.parametrize(("row", "status"), [("#DIV/0!;5900", 3), ("280;5.900", 2), ("#280;5900", 0)])
def test_an_ambiguous_row_is_not_passed_over_in_silence(row, status):
    table = f"pressure_GPa;tm_K\n{row}\n300;6000\n330;6300\n360;6550\n"
    assert ("<stdin>:2" in shell("coex-fit --at 330", stdin=table, ok=(status,)).stderr) == bool(status)


def kechin_K(pressures_GPa):
    """Like sodium's, with a maximum at 31 GPa."""
    return 371 * (1 + pressures_GPa / 4) ** 0.7 * np.exp(-0.02 * pressures_GPa)


def test_a_maximum_gets_kechins_curve_with_an_honest_error_or_no_number():
    pressures_GPa, rng, misses = np.array([2.0, 10, 20, 40, 60, 90]), np.random.default_rng(0), []
    for _ in range(25):
        data = Data(pressures_GPa, rng.normal(kechin_K(pressures_GPa), 10), np.full(6, 10.0))
        record = record_at(31, data, curve_of(data, None))
        misses.append((record.tm_K - kechin_K(31)) / record.tm_error_K)
    assert record.kechin["d_per_GPa"] == pytest.approx(0.02, rel=0.3) and record.a_GPa is None
    assert 0.5 < np.sqrt(np.mean(np.square(misses))) < 1.4
    three = "".join(json.dumps({"pressure_GPa": p, "tm_K": kechin_K(p)}) + "\n" for p in (5, 31, 90))
    assert "maximum" in fit(three, "--at 31", ok=(1,))[0]["withheld_reason"]


@pytest.mark.parametrize(("highest_GPa", "n_points"), [(12, 3), (12, 5), (20, 6)])
def test_points_that_rise_towards_a_maximum_are_not_carried_past_it_with_a_small_error(highest_GPa, n_points):
    """Simon and Glatzel's curve misses these by many times the error that its parameters give."""
    pressures_GPa = np.linspace(0, highest_GPa, n_points)
    data = Data(pressures_GPa, kechin_K(pressures_GPa), 0.003 * kechin_K(pressures_GPa))
    near, far = (record_at(at_GPa, data, curve_of(data, None)) for at_GPa in (24, 70))
    assert near.tm_K == pytest.approx(kechin_K(24), abs=2 * near.tm_error_K) and far.tm_K is None
    assert bool(near.kechin) == (n_points > 3)


def test_points_that_neither_form_follows_give_no_number_or_an_error_that_covers_them():
    header = "pressure_GPa tm_K tm_error_K\n"
    silicon = header + "0 1687 5\n11 1060 20\n20 1400 25\n"
    assert "minimum" in shell("coex-fit --at 11", stdin=silicon, ok=(1,)).stderr
    (record,) = read_records(
        shell("coex-fit --at 10", stdin=header + "0 1000 5\n10 1000 5\n20 1200 5\n").stdout
    )
    assert abs(record["tm_K"] - 1000) < 2 * record["tm_error_K"]


def test_a_table_with_other_headings_is_told_the_right_ones():
    assert "tm_K" in shell("coex-fit --at 1", stdin="P (GPa),T (K)\n0,1000\n", ok=(2,)).stderr


def test_three_points_without_errors_still_give_one():
    text = "pressure_GPa,tm_K\n" + "".join(
        f"{p},{simon_K(p) + off}\n" for p, off in [(280, 0), (330, 90), (380, 0)]
    )
    (record,) = fit(text, "--at 340")
    assert (
        record["tm_K"] == pytest.approx(simon_K(340), abs=2 * record["tm_error_K"])
        and record["tm_error_K"] < 120
    )


def test_an_error_that_all_points_share_is_not_averaged_away():
    pressures_GPa = np.linspace(300, 360, 40)
    (alone,) = fit(lines(pressures_GPa))
    (shared,) = fit(lines(pressures_GPa, tm_statistical_error_K=10))
    assert alone["tm_error_K"] < 12 and shared["tm_error_K"] == pytest.approx(40, abs=2)
