import cloudpickle
import numpy as np
import pytest
from scipy import stats

import marglik as ml

PRIOR = {"a": ml.Normal(0, 1), "v": ml.Normal(0, 1, shape=2)}
POINTS = np.array([[0.5, 1, 2], [-1.25, 0, 1], [2.75, 1, 1], [0.25, -1, 0]])
EXPECTED = POINTS[:, 0] - POINTS[:, 1:].sum(axis=1)

both_styles = pytest.mark.parametrize("vectorized", [False, True])


def log_likelihood(p):
    return p["a"] - p["v"].sum(axis=-1)


@both_styles
def test_evaluates_after_pickling(vectorized):
    model = ml.Model(
        PRIOR,
        lambda p: log_likelihood(p),
        vectorized=vectorized,
        mock=lambda p: 2 * p["v"],
        derived=lambda p: {"twice": 2 * p["a"]},
    )
    model = cloudpickle.loads(cloudpickle.dumps(model))
    values = model.space.values(POINTS)
    np.testing.assert_array_equal(model.evaluate(POINTS), EXPECTED)
    np.testing.assert_array_equal(model.mock_of(values), 2 * POINTS[:, 1:])
    np.testing.assert_array_equal(model.derived_of(values)["twice"], 2 * POINTS[:, 0])
    assert model.evaluate(POINTS[:0]).shape == (0,)


@both_styles
def test_no_parameters(vectorized):
    model = ml.Model({}, lambda p: -3.0, vectorized=vectorized)
    assert model.evaluate(np.zeros((2, 0))).tolist() == [-3, -3]


@both_styles
def test_functions_may_edit_their_input(vectorized):
    def meddle(p):
        answer = log_likelihood(p)
        p["v"] *= 0
        p.clear()
        return answer

    model = ml.Model(PRIOR, meddle, vectorized=vectorized, constraint=lambda p: meddle(p) < 99)
    values = model.space.values(POINTS)
    for _ in range(2):
        np.testing.assert_array_equal(model.evaluate_values(values), EXPECTED)


@both_styles
@pytest.mark.parametrize("sentinel", [-np.inf, -1e30, np.float32(-1e30), -1e300, -1.797e308])
def test_sentinels_forbid(vectorized, sentinel):
    model = ml.Model(PRIOR, lambda p: np.where(p["a"] > 2, sentinel, 1), vectorized=vectorized)
    assert model.evaluate(POINTS).tolist() == [1, 1, -np.inf, 1]


def fail_past_two(p):
    if np.any(p["a"] > 2):
        raise RuntimeError("no convergence")
    return p["a"]


@both_styles
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: np.sqrt(2 - p["a"]), r"NaN.*a=2\.75, v=\[1\.0, 1\.0\]"),
        (lambda p: 1 / (2.75 - p["a"]), r"\+inf.*a=2\.75"),
        (fail_past_two, r"RuntimeError: no convergence.*a=2\.75"),
        (lambda p: p["v"], r"shape.*a=0\.5"),
        (lambda p: None, r"None.*a=0\.5"),
        (lambda p: "1.0", r"real numbers.*a=0\.5"),
        (lambda p: p["a"] + 1j, r"real numbers.*a=0\.5"),
        (lambda p: p["a"] > 0, r"True or False.*a=0\.5"),
        (lambda p: p["typo"], r"KeyError: 'typo'.*a=0\.5"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_failure_shows_its_point(vectorized, function, message):
    with pytest.raises(ml.ModelError, match=message):
        ml.Model(PRIOR, function, vectorized=vectorized).evaluate(POINTS)


def test_a_sum_over_the_batch_is_refused_but_a_squeezed_single_row_is_not():
    with pytest.raises(ml.ModelError, match=r"shape \(\) for a batch of 4"):
        ml.Model(PRIOR, lambda p: p["v"].sum(), vectorized=True).evaluate(POINTS)
    normal = stats.multivariate_normal([0, 0])
    model = ml.Model(PRIOR, lambda p: normal.logpdf(p["v"]), vectorized=True)
    assert model.evaluate(POINTS[:1]) == model.evaluate(POINTS)[:1]


@both_styles
def test_the_likelihood_never_sees_a_point_that_breaks_the_constraint(vectorized):
    model = ml.Model(PRIOR, fail_past_two, vectorized=vectorized, constraint=lambda p: p["a"] < 2)
    assert model.evaluate(POINTS).tolist() == [0.5, -1.25, -np.inf, 0.25]
    assert model.evaluate(POINTS[[2]]).tolist() == [-np.inf]
    assert model.allows(POINTS).tolist() == [True, True, False, True]


def test_a_constraint_must_answer_yes_or_no():
    with pytest.raises(ml.ModelError, match="True or False"):
        ml.Model(PRIOR, log_likelihood, constraint=lambda p: 2 - p["a"]).allows(POINTS)


@pytest.mark.parametrize("size", [1, 2, 3, 16])
def test_batch_size_is_the_only_size_seen(size):
    sizes = set()

    def record(p):
        sizes.add(len(p["a"]))
        return log_likelihood(p)

    model = ml.Model(PRIOR, record, vectorized=True)
    np.testing.assert_array_equal(model.evaluate(POINTS, batch_size=size), EXPECTED)
    assert sizes == {size}


@both_styles
def test_a_tensor_that_tracks_gradients_is_converted(vectorized):
    class Tensor:
        def __init__(self, value):
            self.numpy = lambda: np.asarray(value, dtype=np.float32)
            self.detach = self.cpu = lambda: self

    model = ml.Model(PRIOR, lambda p: Tensor(log_likelihood(p)), vectorized=vectorized)
    assert model.evaluate(POINTS).dtype == np.float64
    np.testing.assert_array_equal(model.evaluate(POINTS), EXPECTED)


@both_styles
@pytest.mark.parametrize("names", [None, ["a", "b", "c"]])
def test_unit_cube(vectorized, names):
    model = ml.Model.from_unit_cube(
        lambda x: x[..., 0] - x[..., 1:].sum(axis=-1), stats.norm.ppf, 3, vectorized, names=names
    )
    np.testing.assert_allclose(model.evaluate(POINTS), EXPECTED, atol=1e-12)
    assert list(model.space.values(POINTS)) == (names or ["x"])


def test_unit_cube_in_one_dimension_may_return_a_vector_of_one():
    model = ml.Model.from_unit_cube(lambda x: -(x**2), lambda u: 4 * u, 1)
    assert model.evaluate(np.zeros((2, 1))).tolist() == [-4, -4]


def test_swapped_unit_cube_functions_are_refused():
    model = ml.Model.from_unit_cube(lambda u: 20 * u - 10, lambda x: -x @ x, 3)
    with pytest.raises(ml.ModelError, match="order of arguments"):
        model.evaluate(POINTS)


def test_a_number_may_name_a_model():
    assert str(ml.evidence(ml.Model({}, lambda p: 0.0, name=3))).startswith("3: log Z")


@pytest.mark.parametrize("transform", [lambda u: None, lambda u: u[7], lambda u: u[:2]])
def test_a_broken_transform_is_named(transform):
    model = ml.Model.from_unit_cube(np.sum, transform, 3, names=["a", "b", "c"])
    with pytest.raises(ml.ModelError, match="prior_transform"):
        model.evaluate(POINTS)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ml.Model(log_likelihood, PRIOR),
        lambda: ml.Model(PRIOR, None),
        lambda: ml.Model(PRIOR, log_likelihood, mock=[1, 2]),
        lambda: ml.Model(PRIOR, log_likelihood, exact_log_z=np.nan),
        lambda: ml.Model({0: ml.Normal(0, 1)}, log_likelihood),
        lambda: ml.Model.from_unit_cube(np.sum, np.sqrt, 0),
        lambda: ml.Model.from_unit_cube(np.sum, np.sqrt, 2, names=["a", "a"]),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(ml.InputError):
        make()


def test_labels_are_kept_as_text_and_predict_as_given():
    model = ml.Model(PRIOR, log_likelihood, labels={"v": [np.array([7, 9])]}, predict=max)
    assert (model.labels, model.predict) == ({"v": (("7", "9"),)}, max)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predict": 3}, "predict must be a function"),
        ({"labels": ["x", "y"]}, "must map names"),
        ({"labels": {"v": ["x", "y"]}}, "one sequence for each axis"),
        ({"labels": {"v": [["x"]]}}, r"its shape is \(2,\)"),
        ({"labels": {"w": [["x"]]}}, "not a parameter"),
    ],
)
def test_bad_labels_and_predict_are_refused(options, message):
    with pytest.raises(ml.InputError, match=message):
        ml.Model(PRIOR, log_likelihood, **options)
