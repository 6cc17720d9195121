import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marglik.errors import InputError
from marglik.models._curves.expression import OFFSET, evaluate, linear_among, linear_parts
from marglik.models._curves.formula import read_expression, read_formula
from marglik.models._curves.labellings import groups_in

X = np.array([0.5, 1.0, 2.0])
COLUMNS = ["y", "x", "Time (s)", "body.mass", "T \uff08K\uff09"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ a * x^2 + 1", 3 * X**2 + 1),
        ("y = -x^2^a", -(X**8)),
        ("y ~ a*(1-exp[-.5E0*x])", 3 * (1 - np.exp(-0.5 * X))),
        ("y ~ np.exp(-lambda * x) + ln(x)", np.exp(-2 * X) + np.log(X)),
        ("y ~ e^(-x) \u2212 a \u00d7 x²", np.exp(-X) - 3 * X**2),
        ("y ~ sin(2 * pi * Time (s) / a)", np.sin(2 * np.pi * X / 3)),
        ("`y` ~ `Time (s)` + body.mass + Time + T", 4 * X),
        ("y ~ a * X", 3 * X),
        ("y ~ (x > 0.7) + (x >= 2) + where(x == 1, a, 0)", [0, 4, 2]),
        ("y ~ max(x, 1) - pow(x, a) / 007", np.maximum(X, 1) - X**3 / 7),
    ],
)
def test_arithmetic_is_read_as_people_type_it(text, expected):
    formula = read_formula(text, COLUMNS, ["a"])
    found = evaluate(formula.free, dict.fromkeys(COLUMNS, X), {"a": 3.0, "lambda": 2.0})
    assert formula.response == "y"
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a * x", "needs a column, then ~"),
        ("y ~ 2x", "every product with"),
        ("y ~ a (x + 1)", "is a . missing"),
        ("y ~ exp(x", "brackets"),
        ("y ~ exp(x, 2)", "takes 1 argument"),
        ("y ~ print(x)", "no function 'print'"),
        ("y ~ (x).real", "not arithmetic"),
        ("y ~ x if a else b", "not arithmetic"),
        ("y ~ x # + a", "not arithmetic"),
        ("y ~ 0 < x < 1", "not arithmetic"),
        ("y ~ 2 * hill(x)", "can only be added"),
        ("y ~ exponential(x, 1.5)", "n from 1 to 6"),
        ("y ~ x" + " + x" * 500, "more than 120 terms"),
        ("y ~ " + "x" * 5000, "4,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused_with_its_cause(text, words):
    with pytest.raises(InputError, match=words):
        read_formula(text, COLUMNS, [])


def test_case_tells_a_parameter_from_a_column():
    tree = read_formula("y ~ X * x", COLUMNS, []).free
    assert tree == ("*", ("parameter", "X"), ("column", "x"))


def test_a_comparison_does_not_hide_what_is_undefined():
    assert np.isnan(evaluate(read_expression("(log(a) > 0) + 1"), {}, {"a": -1.0}))


@pytest.mark.parametrize(
    ("text", "linear"),
    [
        ("a * exp(-k) - b / k", "ab"),
        ("a * b + c", "ac"),
        ("(a + b * k) / (1 + c)", "ab"),
        ("where(k > 1, a, 2 * b) + c^2", "ab"),
        ("where(a > 1, a, b)", "b"),
    ],
)
def test_linear_parameters_are_found(text, linear):
    names = [name for name in "abck" if name in text.replace("where", "")]
    assert linear_among(read_expression(text), names) == tuple(linear)


expressions = st.recursive(
    st.sampled_from(["a", "b", "c", "2"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({}+{})", "({}-{})", "{}*{}", "{}/(3+{}^2)", "-{}", "where(c>0,{},{})"]),
        inner,
        inner,
    ),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(expressions)
def test_the_linear_parts_add_up_to_the_expression(text):
    tree, p = read_expression(text), {"a": 0.7, "b": -1.3, "c": np.array([-0.4, 0.9])}
    parts = linear_parts(tree, {}, p, linear_among(tree, "abc"))
    total = sum(part * (1 if name == OFFSET else p[name]) for name, part in parts.items())
    np.testing.assert_allclose(total, evaluate(tree, {}, p), atol=1e-12)


@pytest.mark.parametrize(
    ("text", "roles"),
    [
        ("c + a * exp(-k) + b * exp(-m)", [(("a", "b"), ("k", "m"))]),
        ("A * (1 - a * cos(u / w) - b * cos(v / w))", [(("a", "b"), ("u", "v"))]),
        ("a * (1 - exp(-k)) * (1 - exp(-m))", [(("k", "m"),)]),
        ("a * exp(-k) + b * exp(-2 * m)", []),
    ],
)
def test_terms_that_can_change_places_are_found(text, roles):
    assert [group.roles for group in groups_in(read_expression(text))] == roles
