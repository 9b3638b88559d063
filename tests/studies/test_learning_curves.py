import csifeed as cf
from csifeed.studies.reporting.tables import difference_table


def test_a_network_that_still_improves_is_shown_so_and_not_called_worse(small, tmp_path):
    training, test = small("wide")
    schemes = {
        "strong": cf.train(training, "pca", bits=64, value_bits=4),
        "weak": cf.train(training, "pca", bits=64, components=1),
        "young": cf.train(training, "reference-net", bits=64, width=16, blocks=1, steps=12),
    }
    results = cf.evaluate(schemes, test)
    assert results.points[2].differences["nmse_db"].low > 0
    assert [row[-1] for row in difference_table(results).rows] == ["worse", "still improving"]
    (training,) = results.trainings
    assert training.label == "young" and training.curves[0].steps[-1] == 12
    page = results.save(tmp_path).read_text()
    assert "not judged worse: young" in page and (tmp_path / "plots/training.pdf").exists()
    assert cf.Results.load(tmp_path) == results
