"""Guesses as rows of an AtomSpace."""

import numpy as np
import pytest

import marglik as ml
from marglik.engines.atoms.guesses import completions

LINES = {
    "centre": ml.Uniform(0, 10),
    "flux": lambda p: ml.Exponential(mean=p["unit"] * (1 + p["centre"])),
    "colour": ml.Normal(0, 1, shape=2),
}
PRIOR = {
    "top": ml.Uniform(1, 5),
    "unit": lambda p: ml.Uniform(0.1, p["top"]),
    "lines": ml.Atoms(LINES, {0: 0.3, 1: 0.3, 3: 0.2, 4: 0.2}),
}
SPACE = ml.Model(PRIOR, lambda p: 0.0).space


def completed(guess):
    return SPACE.values(completions(SPACE, guess, np.random.default_rng(0)))


def test_what_is_given_is_kept_and_the_rest_varies():
    values = completed({"unit": 3.0, "lines": {"flux": [2.0, 7.0]}})
    lines = values["lines"]
    np.testing.assert_allclose(values["unit"], 3)
    np.testing.assert_allclose(lines["flux"][:, :2], np.tile([2, 7], (len(lines.count), 1)))
    assert set(lines.count) == {3, 4}
    assert values["top"].min() > 3
    assert min(values["top"].std(), lines["centre"][:, 0].std(), lines["flux"][:, 2].std()) > 0.3


def test_one_atom_may_be_given_without_a_list():
    lines = completed({"lines": {"centre": 4, "colour": [0.5, -1]}})["lines"]
    np.testing.assert_allclose(lines["centre"][:, 0], 4)
    np.testing.assert_allclose(lines["colour"][:, 0] - [0.5, -1], 0, atol=1e-12)


def test_a_posterior_draw_comes_back_whole():
    batch = SPACE.values(SPACE.sample(12, np.random.default_rng(1)))
    assert {0, 3} <= set(batch["lines"].count)
    for row in range(12):
        atoms = batch["lines"].point(row)
        values = completed({"top": batch["top"][row], "unit": batch["unit"][row], "lines": atoms})
        again = values["lines"].point(values["lines"].count.argmin())
        for name in LINES:
            np.testing.assert_allclose(again[name], atoms[name])


@pytest.mark.parametrize(
    ("guess", "message"),
    [
        ({"line": {}}, "Did you mean 'lines'"),
        ({"centre": 3}, "It has top, unit, lines"),
        ({"lines": {"center": [1]}}, "Did you mean 'centre'"),
        ({"lines": [1, 2]}, "as a mapping"),
        ({"lines": {"centre": [1, 2], "flux": [1]}}, "same number of atoms"),
        ({"lines": {"centre": [1, 2, 3, 4, 5]}}, "at most 4"),
        ({"lines": {"centre": [11]}}, "'centre' of 'lines' outside its prior"),
        ({"lines": {"colour": [1, 2, 3]}}, "one value of shape"),
        ({"top": [1, 2]}, "the shape"),
        ({"top": "high"}, "must give numbers"),
        ({"top": 2, "unit": 3}, "'unit' outside its prior"),
    ],
    ids=str,
)
def test_a_guess_that_does_not_fit_is_refused(guess, message):
    with pytest.raises(ml.InputError, match=message):
        completed(guess)
