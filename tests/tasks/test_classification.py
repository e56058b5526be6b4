import numpy as np
import pandas as pd
import pytest
import torch
from samples import metrics
from sklearn import metrics as reference

import lstmlab
from lstmlab.tasks.classification import Classification


def scored(classes, logits, labels):
    task = Classification(torch.nn.Identity(), classes)
    outputs = task.outputs((logits, labels))
    report = task.report(outputs, None)
    return task.scores(outputs) | report.scores, report


@pytest.mark.parametrize("count", [2, 12])
def test_the_scores_of_classes_are_scikit_learns(count):
    torch.manual_seed(0)
    labels = torch.multinomial(torch.arange(1.0, count + 1) ** 1.5, 900, replacement=True)
    logits = torch.randn(900, count) + 1.5 * torch.eye(count)[labels]
    scores, report = scored([f"c{code}" for code in range(count)], logits, labels)
    chosen, probabilities = logits.argmax(1), logits.double().softmax(1)
    assert scores["accuracy"] == pytest.approx(reference.accuracy_score(labels, chosen))
    assert scores["balanced_accuracy"] == pytest.approx(reference.balanced_accuracy_score(labels, chosen))
    auc = reference.roc_auc_score(labels, probabilities[:, 1] if count == 2 else probabilities, multi_class="ovr")
    assert scores["test/auc"] == pytest.approx(auc)
    precision, recall, _, samples = reference.precision_recall_fscore_support(labels, chosen, average=None)
    np.testing.assert_allclose(
        report.tables["classes"][["precision", "recall", "samples"]].T, [precision, recall, samples]
    )
    assert "Never found" not in report.verdict


@pytest.mark.filterwarnings("error")
def test_the_verdict_names_a_rare_class_that_is_never_found():
    labels = torch.tensor([0] * 97 + [1] * 3)
    scores, report = scored(["fine", "fraud", "untested"], torch.tensor([[3.0, 0, 0]] * 100), labels)
    assert "Never found: 'fraud' (3 in the test set)." in report.verdict
    for name, expected in {"accuracy": 0.97, "balanced_accuracy": 0.5}.items():
        assert scores[name] == scores[f"baseline/commonest_class/{name}"] == expected
    assert scores["test/auc"] == 0.5


def houses(count, seed):
    """The price is half linear in the area, and half a bowl in the age that a straight line cannot follow."""
    area, age = np.random.default_rng(seed).uniform(-1, 1, (2, count))
    return pd.DataFrame({"area": area, "age": age, "price": (3e5 + 5e4 * area + 1e5 * age**2).round()})


def test_a_numeric_label_is_predicted_in_its_units_beside_a_mean_and_a_linear_model(command):
    train, test = houses(800, 0), houses(200, 1)
    train.assign(price=train.price.map("${:,.0f}".format)).to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    printed = command("train bp_table --data.path train.csv --data.test_path test.csv --data.label price --out run")
    assert "Regression on 'price'" in printed.out
    scores, answer = metrics("run"), lstmlab.load("run").predict(test.drop(columns="price"))
    assert list(answer) == ["row", "prediction"]
    truth = {"rmse": reference.root_mean_squared_error, "mae": reference.mean_absolute_error, "r2": reference.r2_score}
    for name, score in truth.items():
        assert scores[f"test/{name}"] == pytest.approx(score(test.price, answer.prediction), rel=1e-4)
    assert scores["test/r2"] > 0.9
    assert scores["baseline/mean/rmse"] == pytest.approx(test.price.std(), rel=0.02)
    assert scores["baseline/linear/rmse"] == pytest.approx(1e5 * test.age.pow(2).std(), rel=0.03)


def test_a_number_is_predicted_from_a_sequence_and_from_a_stream(command):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(np.arange(300), random.integers(3, 8, 300))})
    table["level"] = random.normal(size=len(table))
    table["label"] = 100 + 10 * table.groupby("id")["level"].transform("mean")
    table.to_csv("long.csv", index=False)
    command("train lstm_classify --data.path long.csv --model.net.hidden_size 32 --trainer.max_epochs 25 --out run")
    assert metrics("run")["test/r2"] > 0.9 and metrics("run")["baseline/linear/r2"] > 0.999
    run = lstmlab.load("run")
    stream, rows = run.stream(), table[table.id == 0]
    pushed = [stream.push([level]) for level in rows.level]
    assert pushed[-1]["prediction"] == pytest.approx(run.predict(rows).prediction[0], rel=1e-5)
