import subprocess
import sys

import ngrc
import numpy as np
import pytest

sklearn = pytest.importorskip("sklearn")

import pandas as pd  # noqa: E402
from ngrc.sklearn import NGFeatures  # noqa: E402
from sklearn.linear_model import Ridge  # noqa: E402
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import PolynomialFeatures, StandardScaler  # noqa: E402
from sklearn.utils import estimator_checks  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

ROWS_ARE_NOT_INDEPENDENT = {
    "check_methods_sample_order_invariance": "it assumes independent rows, and shuffles them",
    "check_methods_subset_invariance": "it assumes independent rows, and transforms them one at a time",
}


def failures(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    return {result["check_name"] for result in results if result["status"] == "failed"}


def test_only_the_checks_that_assume_independent_rows_fail():
    assert failures(NGFeatures()) == set(ROWS_ARE_NOT_INDEPENDENT)


def test_with_one_tap_rows_are_independent_and_every_check_passes():
    assert failures(NGFeatures(k=1)) == set()


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_feature_name_checks(check):
    getattr(estimator_checks, check)("NGFeatures", NGFeatures())


def test_features_are_the_polynomial_features_of_lagged_columns(x):
    series = x.reshape(-1, 3)
    frame = pd.DataFrame(series[:, :2], columns=["x1", "load"])
    lagged = pd.concat([frame.add_suffix("[t]"), frame.shift(3).bfill().add_suffix("[t-3]")], axis=1)
    features = NGFeatures(k=2, s=3, p=3, cumulative=True).set_output(transform="pandas").fit(frame)
    features.transform(frame + 1)
    ours = features.transform(frame)
    np.testing.assert_allclose(ours, PolynomialFeatures(3).fit_transform(lagged), rtol=1e-14)
    np.testing.assert_allclose(ours["x1[t]*load[t-3]"], lagged["x1[t]"] * lagged["load[t-3]"])


@pytest.mark.parametrize(("pad", "first"), [("edge", [2, 2]), ("zeros", [2, 0]), ("nan", [np.nan, np.nan])])
def test_padding(pad, first):
    features = NGFeatures(p=1, include_constant=False, pad=pad).fit([[7.0]])
    for _ in range(2):
        np.testing.assert_array_equal(features.transform([[2.0], [5.0]]), [first, [5, 2]])


def test_features_in_a_pipeline(x):
    series = x.reshape(-1, 3)
    pipeline = make_pipeline(StandardScaler(), NGFeatures(), Ridge(1e-6))
    assert cross_val_score(pipeline, series[:-1], series[1:], cv=TimeSeriesSplit(3)).min() > 0.999


def test_a_clone_has_the_settings_but_not_the_fit(x):
    model = ngrc.NGRC([1, 2], 1, 2, 1e-6).fit(x)
    check_is_fitted(model)
    copy = sklearn.clone(model)
    assert (copy.get_params(), model.n_features_in_) == (model.get_params(), 3)
    with pytest.raises(sklearn.exceptions.NotFittedError):
        check_is_fitted(copy)


@pytest.mark.parametrize("infers", [False, True])
def test_grid_search(x, infers):
    series = x.reshape(-1, 3)
    data = (series[:, :2], series[:, 2]) if infers else (series,)
    search = GridSearchCV(ngrc.NGRC(2, 1, 1, 1e-6), {"p": [1, 2]}, cv=TimeSeriesSplit(3), error_score="raise")
    assert search.fit(*data).best_params_ == {"p": 2}
    train, test = next(TimeSeriesSplit(3).split(series))
    model = ngrc.NGRC(2, 1, 2, 1e-6).fit(*(part[train] for part in data))
    assert search.cv_results_["split0_test_score"][1] == model.score(*(part[test] for part in data))
    np.testing.assert_array_equal(search.best_estimator_.coef_, model.fit(*data).coef_)


def test_drivers_are_routed_to_each_split():
    drivers = np.random.default_rng(0).standard_normal(400)
    series = np.convolve(drivers**2, 0.5 ** np.arange(60))[:400]
    search = GridSearchCV(ngrc.NGRC(1, 1, 1, 1e-9), {"p": [1, 2]}, cv=TimeSeriesSplit(3), error_score="raise")
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(series, drivers=drivers)
    assert search.best_params_ == {"p": 2}
    assert search.best_score_ > 5


@pytest.mark.parametrize("name", ["sklearn", "sktime", "dask"])
def test_an_adapter_loads_only_when_asked_for_and_names_its_extra(name):
    code = f"import sys, ngrc; assert '{name}' not in sys.modules; sys.modules['{name}'] = None; import ngrc.{name}"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"[{name}]" in run.stderr.splitlines()[-1]
