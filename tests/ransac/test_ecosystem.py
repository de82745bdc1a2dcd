"""scikit-learn, scikit-image and the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import Problem, mislabelled, several
from skimage import measure, transform
from sklearn.utils.estimator_checks import check_estimator

from kalmansac import ransac
from kalmansac.cli import main
from kalmansac.ransac.regressor import Regressor


@pytest.mark.filterwarnings("ignore:no consensus", "ignore:Skipping check")
def test_the_regressor_is_a_scikit_learn_estimator():
    check_estimator(Regressor())
    problem = Problem("regression", 0)
    regressor = Regressor().fit(problem.data[0], problem.data[1][:, 0])
    assert_allclose(regressor.predict(problem.exact[0]), problem.exact[1][:, 0], atol=0.05)
    assert regressor.inlier_mask_[problem.good].mean() > 0.97


def test_the_regressor_weighs_its_inliers_and_leaves_out_rows_with_no_weight():
    problem = Problem("regression", 0, share=0.3)
    X, y, rng = problem.data[0], problem.data[1][:, 0], np.random.default_rng(0)
    weights = rng.integers(0, 4, len(y))
    regressor = Regressor(0.2).fit(X, np.where(weights, y, 5.0), sample_weight=weights)
    own = np.repeat(np.arange(len(y)), weights * regressor.inlier_mask_)
    expected = np.linalg.lstsq(np.column_stack([X[own], np.ones(len(own))]), y[own])[0]
    assert_allclose([*regressor.coef_, regressor.intercept_], expected)
    assert np.mean(regressor.inlier_mask_ == (problem.good & (weights > 0))) > 0.97


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (measure.LineModelND, "line"),
        (measure.CircleModel, "circle"),
        (transform.SimilarityTransform, "similarity 3-D"),
        (transform.AffineTransform, "affine 2-D"),
        (transform.ProjectiveTransform, "homography"),
        (transform.FundamentalMatrixTransform, "fundamental"),
    ],
)
def test_scikit_image_classes_work_as_they_are(kind, name):
    problem = Problem(name, 0, 200, 0.3)
    data = problem.data if len(problem.data) == 1 else [tuple(problem.data)]
    fit = ransac.fit(kind, *data, threshold=problem.threshold)
    assert isinstance(fit.params, kind)
    assert np.mean(fit.inliers == problem.good) > 0.93


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def command(table, *arguments, status=0):
        Path("in.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
        assert main(["fit", arguments[0], "in.csv", *arguments[1:]]) == status
        out, err = capsys.readouterr()
        return err if status else [json.loads(line) for line in out.splitlines()]

    monkeypatch.chdir(tmp_path)
    return command


@pytest.mark.parametrize(
    ("name", "columns", "options"),
    [
        ("line", "X Y", []),
        ("plane", "a b c", []),
        ("circle", "x y", ["--threshold", "0.2"]),
        ("polynomial", "t height", ["--degree", "3"]),
        ("regression", "p q r", ["--columns", "p,q,r"]),
        ("homography", "x1 y1 x2 y2", []),
        ("cylinder", "x y z", ["--threshold", "0.2"]),
        ("relative pose", "x1 y1 x2 y2", ["--camera", "900,880,480,510", "--threshold", "2"]),
        ("pose", "x y z u v", ["--camera", "900,880,480,510", "--threshold", "2"]),
    ],
)
def test_the_command_fits_a_table(command, name, columns, options):
    problem = Problem(name, 0)
    table = pd.DataFrame(np.hstack(problem.data), columns=columns.split()).assign(note="=a")
    (fit,) = command(table, name.replace(" ", ""), "-o", "out.csv", "--plot", "out.png", *options)
    assert problem.error(np.array(fit["params"])) < 0.7
    out = pd.read_csv("out.csv")
    assert np.mean((out.label == 0) == problem.good) > 0.95
    assert out.note[0] == "'=a"


@pytest.mark.parametrize(
    "saved", [{"sep": ";", "decimal": ","}, {"sep": " ", "header": False}, {"sep": "\t"}]
)
def test_the_command_finds_many_in_tables_as_people_save_them(command, saved):
    _, (points,), truth = several("line", 1, 3, 120, 200)
    text = "Scan of the hall\n\n" * ("header" not in saved) + pd.DataFrame(
        points, columns=["x", "y"]
    ).to_csv(index=False, **saved)
    assert len(command(text, "line", "--many", "-o", "out.csv", "--plot", "out.svg")) == 3
    assert mislabelled(truth, pd.read_csv("out.csv").label.to_numpy()) < 0.1


def test_the_command_explains_itself(command):
    noise = pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=[*"abc"])
    assert "choose among ['a', 'b', 'c'] with --columns" in command(noise, "line", status=1)
    assert "better than chance" in command(
        noise, "line", "--columns", "a,c", "-o", "o.csv", status=1
    )
    assert "line 3, column 'y'" in command("x,y\n1,2\n2,two\n", "line", status=1)
    assert not Path("o.csv").exists()


@pytest.mark.parametrize("header", ["", "y,t\n2,\n"])
def test_the_first_row_and_the_column_named_y_are_understood(command, header):
    (fit,) = command(header + "1,2\n2,4\n3,6\n4,8\n5,10\n", "regression")
    assert (fit["rows"], fit["params"][0]) == (5, pytest.approx(0.5 if header else 2))
