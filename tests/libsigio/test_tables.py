import pytest
from hypothesis import given
from hypothesis import strategies as st

from libsigio.errors import InputError
from libsigio.formats.tables import parse_table, to_float


@given(st.floats(1e-300, 1e-100), st.sampled_from([-1, 1]))
def test_an_exponent_of_three_digits_needs_no_letter(size, sign):
    word = f"{sign * size:.17E}".replace("E", "")
    assert to_float(word) == sign * size
    assert parse_table(f"1 {word}\r\n{word} 2D0", "a").tolist() == [[1, sign * size], [sign * size, 2]]


@pytest.mark.parametrize(
    ("word", "cause"),
    [("0.1+100", "not finite"), *((w, "not a row") for w in ("1.5-100.25", "1.5-10", "1.5-1000", "1-100"))],
)
def test_overflows_and_touching_columns_are_still_refused(word, cause):
    with pytest.raises(InputError, match=f"a:2.*{cause}"):
        parse_table(f"0.1-100\n{word}", "a")
    with pytest.raises(ValueError):
        to_float(word)
