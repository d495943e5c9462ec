"""The solvers that are timed, each with the settings worth trying on a case."""

import math
import sys
from pathlib import Path
from typing import NamedTuple

from scipy import sparse

ROOT = Path(__file__).parent.parent
PEERS = ROOT / "bench" / ".peers"
ADELIE_PYTHON = PEERS / "adelie" / "bin" / "python"
SKLEARN_PYTHON = PEERS / "sklearn" / "bin" / "python"
SKGLM_PYTHON = PEERS / "skglm" / "bin" / "python"
CELER_PYTHON = PEERS / "celer" / "bin" / "python"
GLUM_PYTHON = PEERS / "glum" / "bin" / "python"
RSCRIPT = PEERS / "glmnet" / "bin" / "Rscript"
# glmnet's covariance method reserves a dense p × p matrix, which is 3 GB at this size.
MAX_COVARIANCE_COLUMNS = 20_000
# Below this, skglm, celer and glum spend their time on setting up.
MANY_ENTRIES = 50_000


class Solver(NamedTuple):
    name: str
    variant: str
    command: list
    #: From loosest to tightest.
    tolerances: list
    #: Whether its first call compiles.
    compiles: bool = False

    @property
    def installed(self):
        return Path(self.command[0]).exists()


def decades(first, last):
    return [10.0**-exponent for exponent in range(first, last + 1)]


def python_worker(python, name):
    return [python, "-m", f"bench.workers.with_{name}"]


def ours(variant):
    tolerances = decades(2, 5 if variant == "float32" else 11)
    command = python_worker(sys.executable, "jaxreg")
    return Solver("jaxreg", variant, command, tolerances, compiles=True)


def plain_vmap():
    command = python_worker(sys.executable, "fista")
    return Solver("plain vmap", "FISTA", command, decades(2, 11), compiles=True)


def for_case(case):
    return [ours("float64"), ours("float32"), *peers(case)]


def peers(case):
    (n, p), (loss, penalty, _) = case.X.shape[-2:], case.model
    squared, dense = loss == "squared", not sparse.issparse(case.X)
    is_single = case.y.size == math.prod(case.X.shape[:-1])
    is_plain, has_ridge = penalty == "lasso" and is_single, case.model.l1_ratio < 1
    is_large = n * p > MANY_ENTRIES
    is_one_fit = is_plain and dense and is_large and case.lams.size == 1

    adelie = python_worker(ADELIE_PYTHON, "adelie")
    has_covariance = dense and squared and is_single and p <= n and penalty != "ridge"
    if loss != "huber" and (loss, penalty) != ("multinomial", "lasso"):
        for variant in ["covariance-1"] * has_covariance + ["naive-1", "naive-all"]:
            yield Solver("adelie", variant, adelie, decades(5, 18))

    sklearn = python_worker(SKLEARN_PYTHON, "sklearn")
    if dense and squared and penalty != "groups":
        if penalty == "ridge":
            yield Solver("scikit-learn", "ridge", sklearn, [0])
        elif penalty != "multi_task" and not has_ridge:
            yield Solver("scikit-learn", "lars_path", sklearn, [0])
        yield Solver("scikit-learn", "lasso_path", sklearn, decades(2, 12))
        if is_one_fit and n > p:
            yield Solver("scikit-learn", "lasso_path without Gram", sklearn, decades(2, 12))
    if dense and loss in ("logistic", "multinomial") and (penalty == "lasso" or has_ridge):
        variant = "lbfgs" if penalty == "ridge" else "newton-cd"
        yield Solver("scikit-learn", variant, sklearn, decades(2, 12))

    glmnet = [RSCRIPT, ROOT / "bench" / "workers" / "with_glmnet.R"]
    methods = ["Newton"] + ["modified.Newton"] * (loss == "logistic")
    if squared:
        methods = ["covariance"] * (p <= MAX_COVARIANCE_COLUMNS and penalty != "multi_task") + [
            "naive"
        ]
    for method in methods * (loss != "huber" and penalty != "groups"):
        yield Solver("glmnet", method, glmnet, decades(5, 18))

    if is_one_fit and squared:
        yield Solver("celer", "Lasso", python_worker(CELER_PYTHON, "celer"), decades(2, 12))
    is_glm = loss in ("logistic", "poisson") and (is_plain or has_ridge)
    if dense and n > p and is_large and (is_glm or is_one_fit):
        yield Solver("glum", "IRLS", python_worker(GLUM_PYTHON, "glum"), decades(2, 12))
    if (is_plain and not dense) or is_one_fit or loss == "huber":
        skglm = python_worker(SKGLM_PYTHON, "skglm")
        variant = "ProxNewton" if loss == "logistic" else "AndersonCD"
        yield Solver("skglm", variant, skglm, decades(3, 12), compiles=True)
