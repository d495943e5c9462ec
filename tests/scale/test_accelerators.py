"""An accelerator's settings give the same results on any device."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxreg
from jaxreg.core import hardware
from jaxreg.edge import placement, transfer
from tests.support import LOSSES, TIGHT, assert_optimal, sample


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    """Compiled programs keep their settings, so the shapes here are in no other test."""
    settings = hardware.ACCELERATOR._replace(piecewise_entries=100)
    monkeypatch.setattr(hardware, "CPU", settings)
    monkeypatch.setattr(hardware, "ACCELERATOR", settings)
    monkeypatch.setattr(transfer, "WAVE_ENTRIES", 1000)


def test_lanes_in_step(x64):
    X, y = sample((45, 11))
    responses = np.stack([y, y[::-1]])
    paths = jax.vmap(lambda y: jaxreg.fit_path(X, y, lam_min_ratio=0.01, tol=TIGHT))(responses)
    for path, y in zip(paths, responses, strict=True):
        assert_optimal(path, X, y)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_wide_path(loss):
    X, y = sample((47, 701), loss)
    model = {"loss": loss, "sample_weight": np.arange(47) % 5}
    assert_optimal(jaxreg.fit_path(X + 100, y, tol=TIGHT, **model), X + 100, y, **model)


@pytest.mark.parametrize("shape", [(1, 2000), (5, 777), (211, 13), (32, 32)])
@pytest.mark.parametrize("order", "CF")
def test_a_matrix_arrives_whole(shape, order):
    X = np.random.default_rng(0).random(shape, np.float32).copy(order)
    assert transfer.goes_in_pieces(X)
    assert_array_equal(transfer.upload(X), X)


@pytest.mark.parametrize("shape", [(5, 700), (5, 700, 3)])
@pytest.mark.parametrize("column_count", [0, 7, 600])
def test_downloaded_coefficients_match_the_device_array(monkeypatch, shape, column_count):
    monkeypatch.setattr(transfer, "MIN_DOWNLOAD_COLUMNS", 4)
    rng, coef = np.random.default_rng(0), np.zeros(shape, np.float32)
    coef[3, rng.choice(700, column_count, replace=False)] = rng.normal(size=shape[2:])
    downloaded = transfer.download_coefficients(jax.device_put(coef))
    assert downloaded.flags.writeable
    assert_array_equal(downloaded, coef, strict=True)


@pytest.mark.filterwarnings("ignore:The score .* was still improving")
def test_cross_validation_uploads_x_once(monkeypatch):
    (X, y), ids, shapes, upload = sample((47, 701)), np.arange(47) % 3, [], transfer.upload

    def record_upload(values):
        shapes.append(values.shape)
        return upload(values)

    monkeypatch.setattr(transfer, "upload", record_upload)
    monkeypatch.setattr(placement, "upload", record_upload)
    result = jaxreg.cross_validate(X, y, folds=ids, lam_min_ratio=0.01, tol=TIGHT)
    assert [shape for shape in shapes if len(shape) == 2] == [X.shape]
    assert isinstance(result.path.coef, np.ndarray)
    path = jaxreg.fit_path(X, y, result.lams, sample_weight=ids != 0, tol=TIGHT)
    residuals = path.coef @ X[ids == 0].T + path.intercept[:, None] - y[ids == 0]
    np.testing.assert_allclose(result.scores[0], np.mean(residuals**2, axis=1), rtol=1e-5)
