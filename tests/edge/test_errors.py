import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxreg
from tests.support import sample

X, Y = sample(loss="logistic")
PARAMS = jaxreg.Params(np.zeros(8), 0.0)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


ENTRY_POINTS = {
    "fit": lambda **given: jaxreg.fit(lam=0.1, **given),
    "fit_path": jaxreg.fit_path,
    "lam_max": jaxreg.lam_max,
    "cost": lambda **given: jaxreg.cost(PARAMS, lam=0.1, **given),
    "prox_step": lambda **given: jaxreg.prox_step(PARAMS, lam=0.1, lr=0.1, **given),
}
BAD_MODELS = [
    ({"X": changed(X, (5, 2), np.nan)}, r"X must be finite.*missing.* row 5, column 2"),
    ({"X": changed(X, (0, 3), -np.inf)}, r"X must be finite.*-inf in row 0, column 3"),
    ({"X": np.ma.masked_invalid(changed(X, (7, 1), np.inf))}, r"missing.* row 7, column 1"),
    ({"X": changed(X.astype(object), (4, 6), "?").tolist()}, r"'\?' in row 4, column 6"),
    ({"X": changed(X.astype(object), (2, 5), pd.NA)}, r"missing.* row 2, column 5"),
    ({"X": pd.DataFrame(X, columns=list("abcdefga"))}, "X has repeated column names"),
    ({"X": pd.DataFrame(X).astype({3: "category"})}, "column 3 is categorical"),
    ({"X": pd.DataFrame({"a": list(X)})}, "column 'a' has array"),
    ({"X": pd.DataFrame(X).to_records()}, "X has type"),
    ({"y": ["a", pd.NA, "b"] * 40, "loss": "logistic"}, "missing.* row 1"),
    ({"l1_ratio": None}, "l1_ratio must be .*a number"),
    ({"X": X + 1j}, "X has type complex"),
    ({"X": X[:, 0]}, r"X must have shape \(rows, columns\)"),
    ({"X": [[1, 2], [3]]}, "X has rows of different lengths"),
    ({"X": X[:0], "y": Y[:0]}, "no rows"),
    ({"X": X[:, :0]}, "no columns"),
    ({"y": scipy.sparse.csr_array(X[:, :1])}, "y must be a dense array"),
    ({"y": Y[1:]}, r"y must have one value per row of X, shape \(120,\), not \(119,\)"),
    ({"y": changed(Y, 9, np.nan)}, "y must be finite.* row 9"),
    ({"y": Y.astype(str)}, "y has '[01].0' in row 0"),
    ({"y": np.arange(120) % 3, "loss": "logistic"}, "two labels.* 3: 0, 1, 2"),
    ({"y": ["a", "b", "c"] * 40, "loss": "logistic"}, "'a', 'b', 'c'"),
    ({"y": ["a", None, "b"] * 40, "loss": "logistic"}, "missing.* row 1"),
    ({"y": ["a", np.nan, "b"] * 40, "loss": "logistic"}, "missing.* row 1"),
    ({"sample_weight": changed(Y, 3, -1)}, "sample_weight must be .*at least 0.* row 3"),
    ({"sample_weight": 0 * Y}, "sample_weight is all zeros"),
    ({"sample_weight": Y[:5]}, "sample_weight must have one value per row"),
    ({"offset": changed(Y, 2, np.inf)}, "offset must be finite.* row 2"),
    ({"penalty_factor": [1, 2]}, "penalty_factor must have one value per column"),
    ({"penalty_factor": changed(np.ones(8), 6, -1)}, "penalty_factor .* column 6"),
    ({"l1_ratio": 1.5}, "l1_ratio must be between 0 and 1"),
    ({"l1_ratio": [0.1, 0.2]}, "l1_ratio must be one number"),
    ({"loss": "binomial"}, "loss must be one of"),
    ({"standardize": "no"}, "standardize must be True or False"),
    ({"alpha": 1}, "Unknown option 'alpha'.*l1_ratio"),
]
BAD_PATHS = [
    ({"lams": [0.1, -0.1]}, "lams must be .*at least 0.* position 1"),
    ({"lams": [np.nan]}, "lams must be finite"),
    ({"lams": []}, "lams must be a non-empty"),
    ({"lams": 50}, "use n_lams"),
    ({"lams": [0.1], "lam_min_ratio": 0.1}, "not both"),
    ({"n_lams": 0}, "n_lams must be at least 1"),
    ({"n_lams": 2.5}, "n_lams must be an integer"),
    ({"n_lams": 10**9}, "n_lams .* too large"),
    ({"lams": np.broadcast_to(np.float32(1), 10**10)}, "lams .* too large"),
    ({"lam_min_ratio": 0}, "lam_min_ratio must be above 0"),
    ({"tol": -1}, "tol must be"),
    ({"max_iter": 0}, "max_iter must be at least 1"),
    ({"init": np.zeros(8)}, "init must be a Params"),
    ({"init": jaxreg.Params(np.zeros(3), 0)}, "init's coef and intercept must have shapes"),
    ({"init": jaxreg.Params(np.zeros(8), np.nan)}, "init.* must be finite"),
    ({"y": 0 * Y, "loss": "logistic"}, "only one class"),
    ({"sample_weight": Y, "loss": "logistic"}, "only one class, 1.0 .* positive sample_weight"),
]


@pytest.mark.parametrize("call", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.parametrize(("wrong", "message"), BAD_MODELS)
def test_a_bad_model_is_named(call, wrong, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(**{"X": X, "y": Y, **wrong})


@pytest.mark.parametrize(("wrong", "message"), BAD_PATHS)
def test_a_bad_request_is_named(wrong, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxreg.fit_path(**{"X": X, "y": Y, **wrong})


def test_predict_checks_its_input():
    result = jaxreg.fit(X, Y, 0.1)
    with pytest.raises(ValueError, match="7 columns, but the model was fitted on 8"):
        result.predict(X[:, 1:])
    with pytest.raises(ValueError, match="row 1, column 2"):
        result.predict(changed(X, (1, 2), np.nan))
