"""The examples and the manual's code run, and the first command prints what the README shows."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import jaxreg

ROOT = Path(__file__).parent.parent


@pytest.fixture
def saved_plots(tmp_path, monkeypatch):
    """Work outside the checkout, with no display. Gives the names of the files saved so far."""
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    yield lambda: {file.name for file in tmp_path.iterdir()}
    pyplot.close("all")


def test_the_first_command_prints_the_readmes_table(capsys, saved_plots):
    path = runpy.run_path(f"{ROOT}/examples/lasso_path.py")["path"]
    assert path.converged.sum() == 100

    def rows(text):  # without the gaps, whose digits are rounding
        return {tuple(line.split()[:4]) for line in text.splitlines() if re.search(r"% +\d", line)}

    readme, printed = (ROOT / "README.md").read_text(encoding="utf-8"), capsys.readouterr().out
    assert rows(readme)
    assert rows(readme) <= rows(printed)
    assert "\n".join(printed.splitlines()[-3:]) in readme
    assert saved_plots() == {"lasso_path.png", "cross_validation.png", "constraint.png"}


def test_the_tutorial_shows_what_it_says(capsys, saved_plots):
    page, names = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    printed = capsys.readouterr().out
    assert f"```text\n{printed}```" in page
    assert saved_plots() == set(re.findall(r"\(images/(.*?)\)", page))

    table = np.array(re.findall(r"\d[\d.]*", printed), float).reshape(3, 4)
    training, true, largest, nonzeros = table.T  # no penalty, ridge, lasso
    assert training[0] < training[1:].min()
    assert true[0] > 3 * true[1:].max()
    assert largest[0] > 100 * largest[1:].max()
    assert nonzeros[2] < 6
    assert (names["ridge"].path.n_nonzero == 12).all()
    for cv in names["ridge"], names["lasso"]:
        assert (np.diff(cv.training) < 1e-6).all()
        assert min(cv.mean[0], cv.mean[-1]) > 2 * cv.mean.min()

    (corner,), (smooth,) = (ax.lines[-1].get_xydata() for ax in names["axes"])
    assert corner[1] == 0
    assert abs(smooth).min() > 0.05


def test_descent_reaches_the_solvers_answer():
    names = runpy.run_path(f"{ROOT}/examples/descent.py")
    expected = jaxreg.fit(names["X"], names["y"], names["lam"])
    assert_allclose(names["params"].coef, expected.coef, atol=1e-4)


def test_the_huber_loss_resists_outliers(capsys):
    runpy.run_path(f"{ROOT}/examples/huber.py", run_name="__main__")
    true, squared, huber = np.array(
        re.findall(r"-?\d[\d.]*", capsys.readouterr().out), float
    ).reshape(3, 3)
    assert abs(huber - true).max() < 0.15 < 1 < abs(squared - true).max()


def test_one_penalty_per_feature_beats_the_best_single_lam():
    names = runpy.run_path(f"{ROOT}/examples/tune_penalties.py")
    assert names["tuned_error"] < 0.9 * names["single_error"]


def test_the_bootstrap_selects_the_true_features_most_often():
    frequency = runpy.run_path(f"{ROOT}/examples/bootstrap.py")["frequency"]
    assert frequency[:3].min() > 0.9 > frequency[3:].max()


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/usage.md",
        "docs/models.md",
        "docs/pipelines.md",
        "docs/optax.md",
        "docs/selection.md",
        "docs/scale.md",
        "docs/devices.md",
    ],
)
def test_the_code_in_the_manual_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    names = {}
    exec("\n".join(blocks), names)
    fits = [value for value in names.values() if isinstance(value, jaxreg.Fit)]
    assert blocks
    assert all(fit.converged.all() for fit in fits)
