import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from galaxy_rf_destinations.models.forest import JoinedForests
from galaxy_rf_destinations.training.estimator import fit_forest
from galaxy_rf_destinations.training.export import export_forest


def table(rows, seed, missing):
    random = np.random.default_rng(seed)
    values = np.column_stack((random.normal(size=(rows, 3)), random.integers(3, size=rows))).astype(np.float32)
    values[:, 2] = 1e9 + 64 * random.integers(5, size=rows)  # neighbours in float32
    target = values[:, 0] ** 2 + values[:, 3] + (values[:, 2] - 1e9) / 64 + random.normal(size=rows)
    gaps = random.random(values.shape) < missing
    values[gaps] = np.nan
    return values, target + 3 * gaps[:, 1]


@pytest.mark.parametrize("missing_in_training", [0, 0.2])
@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
def test_exported_forests_agree_with_scikit_learn(kind, missing_in_training):
    fitted = kind(20, max_depth=12, random_state=0).fit(*table(500, 0, missing_in_training))
    forest, rows = export_forest(fitted.estimators_), table(2000, 1, 0.2)[0]
    np.testing.assert_allclose(forest.predict(rows)[:, 0], fitted.predict(rows), atol=1e-5)
    one_by_one = [forest.predict(row[None])[0, 0] for row in rows[:100]]
    np.testing.assert_allclose(one_by_one, fitted.predict(rows[:100]), atol=1e-5)


def test_the_forests_that_we_train_agree_with_their_trees():
    values, target = table(500, 0, 0.2)
    forest, trees = fit_forest(values, target / 4, np.linspace(0.1, 1, 500))
    rows = table(500, 1, 0.2)[0]
    by_tree = np.array([tree.predict(rows) for tree in trees])
    mean, square = forest.predict(rows)[:, :2].T
    np.testing.assert_allclose(mean, by_tree.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(square - mean**2, by_tree.var(axis=0), atol=1e-4)


def test_forests_that_are_walked_as_one_give_what_each_gives_alone():
    values, target = table(500, 0, 0.2)
    widths, rows = (4, 2, 3), table(300, 1, 0.2)[0]
    fitted = [ExtraTreesRegressor(3 * width, max_depth=2 * width, random_state=0) for width in widths]
    forests = [export_forest(one.fit(values[:, :n], target).estimators_) for one, n in zip(fitted, widths, strict=True)]
    together = JoinedForests(forests).predict(np.hstack([rows[:, :width] for width in widths]))
    for place, (one, width) in enumerate(zip(fitted, widths, strict=True)):
        np.testing.assert_allclose(together[:, place, 0], one.predict(rows[:, :width]), atol=1e-5)


def test_contributions_add_up_to_the_prediction():
    values, target = table(500, 0, 0.2)
    forest = export_forest(ExtraTreesRegressor(10, random_state=0).fit(values, target).estimators_)
    moved = forest.contributions(values[:1]).sum()
    assert target.mean() + moved == pytest.approx(forest.predict(values[:1])[0, 0], abs=1e-4)
