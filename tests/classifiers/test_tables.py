import numpy as np
import pandas as pd
import pytest
from samples import labelled_rows, labelled_sequences, metrics, same_weights

import lstmlab
from lstmlab.data.labelled_table import LabelledRows

SEQUENCES = "train lstm_classify --model.net.hidden_size 16 --trainer.max_epochs 15"


def test_a_table_with_scales_text_and_blanks_is_learnt(command):
    table = labelled_rows()
    table.loc[::9, "ratio"] = np.nan
    table.rename(columns={"label": "Kind "}).to_csv("rows.csv", sep=";", decimal=",", index=False)
    command("train bp_table --data.path rows.csv --data.label kind --data.batch_size 16 --out run")
    assert metrics("run")["test/accuracy"] == 1
    fresh = pd.DataFrame({"SITE": ["north", "elsewhere"], "ratio": [0.0, np.nan], "mass": [5000, 7000]})
    assert lstmlab.load("run").predict(fresh).prediction.tolist() == ["=low", "高"]
    fresh.to_csv("fresh.csv", index=False)
    assert "1,'=low," in command("predict run fresh.csv").out
    assert "input file" in command("predict run fresh.csv --output fresh.csv", status=2).err
    with pytest.raises(lstmlab.UserError, match="mass"):
        lstmlab.load("run").predict(fresh.drop(columns="mass"))


def test_a_lone_chinese_label_in_utf8_is_not_garbled(tmp_path):
    labelled_rows().assign(label=["猫", "dog"] * 45).to_csv(tmp_path / "t.csv", index=False)
    data = LabelledRows(tmp_path / "t.csv")
    data.setup("fit")
    assert data.facts["classes"] == ["dog", "猫"]


def test_identifiers_are_no_features(tmp_path):
    labelled_rows().assign(Id=range(100, 190), name=[f"n{i}" for i in range(90)]).to_csv(
        tmp_path / "t.csv", index=False
    )
    data = LabelledRows(tmp_path / "t.csv")
    data.setup("fit")
    assert data.facts["features"] == ["mass", "ratio", "site"] and "identifiers: Id, name" in data.account


def test_the_test_file_changes_nothing_that_is_fitted(command):
    labelled_rows().to_csv("rows.csv", index=False)
    labelled_rows().eval("mass = mass * 3").to_csv("scaled.csv", index=False)
    for name in ("rows", "scaled"):
        command(f"train bp_table --config smoke --data.path rows.csv --data.test_path {name}.csv --out {name}")
    same_weights("rows", "scaled")


def test_a_measurement_is_refused_as_a_label(command):
    labelled_rows().to_csv("rows.csv", index=False)
    assert "no class label" in command("train bp_table --data.path rows.csv --data.label mass", status=2).err


@pytest.mark.parametrize("cell", ["lstm", "clockwork"])
def test_a_stream_gives_the_answer_of_the_whole_sequence(cell, command):
    table = labelled_sequences()
    table.to_csv("long.csv", index=False)
    command(f"{SEQUENCES} --data.path long.csv --model.net.cell {cell} --out run")
    assert metrics("run")["test/accuracy"] == 1
    run = lstmlab.load("run")
    whole = run.predict(table.drop(columns="label")).set_index("id")
    for name in ("s0", "s7"):
        by_name, by_place = run.stream(), run.stream()
        for _, row in table[table.id == name].iterrows():
            answers = by_name.push(row), by_place.push([row.level, row.noise])
        np.testing.assert_allclose(answers, [whole.loc[name].iloc[1:].astype(float)] * 2, atol=1e-6)
        assert answers[0].idxmax() == whole.prediction[name]


def test_rows_may_be_interleaved_or_ordered_by_a_time_column(command):
    table = labelled_sequences()
    table["t"] = table.groupby("id").cumcount()
    table.to_csv("long.csv", index=False)
    command(f"{SEQUENCES} --config smoke --data.path long.csv --data.time t --out run")
    run = lstmlab.load("run")
    assert run.facts["features"] == ["level", "noise"]
    shuffled = run.predict(table.sample(frac=1, random_state=0)).set_index("id")
    pd.testing.assert_frame_equal(shuffled, run.predict(table).set_index("id").loc[shuffled.index], atol=1e-6)


def test_a_sequence_with_two_labels_is_named(command):
    labelled_sequences().replace({"id": {"s1": "s0"}}).to_csv("long.csv", index=False)
    assert "'s0' has more than one" in command(f"{SEQUENCES} --data.path long.csv", status=2).err
