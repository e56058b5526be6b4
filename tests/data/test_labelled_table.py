import numpy as np
import pandas as pd
import pytest
import torch
from samples import labelled_rows, labelled_sequences, metrics, same_weights

import lstmlab
from lstmlab.data.labelled_table import LabelledRows, LabelledSequences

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


def facts_of(labels, folder, **options):
    pd.DataFrame({"x": np.sin(np.arange(len(labels))), "label": labels}).to_csv(folder / "t.csv", index=False, sep=";")
    data = LabelledRows(folder / "t.csv", **options)
    data.setup("fit")
    return data.facts


AGES = np.random.default_rng(0).normal(45, 12, 300).round().astype(int)


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (AGES, "auto", 0),
        (AGES, "classification", len(set(AGES))),
        (AGES % 5, "auto", 5),
        (AGES % 5 * 1.0, "auto", 5),
        (AGES % 5, "regression", 0),
        (AGES % 5 / 2, "auto", 0),
        (np.arange(260) % 26, "auto", 26),
        ([f"{age},5" for age in AGES], "auto", 0),
        ([f"{age}%" for age in AGES], "auto", 0),
        ([f"{age // 10}th" for age in AGES], "auto", len(set(AGES // 10))),
    ],
)
def test_quantities_are_regressed_and_codes_stay_classes(labels, task, classes, tmp_path):
    assert len(facts_of(labels, tmp_path, task=task)["classes"]) == classes


@pytest.mark.parametrize(
    ("labels", "task", "message"),
    [
        ([*AGES, "NA"], "auto", "no value in line 302"),
        ([*AGES, "old"], "auto", "not a number"),
        (["a", "b"] * 20, "regression", "needs numbers"),
        ([7] * 40, "regression", "nothing to learn"),
        (np.arange(40) / 7, "classification", "no class label"),
    ],
)
def test_a_label_that_does_not_fit_its_task_gets_a_message(labels, task, message, tmp_path):
    with pytest.raises(lstmlab.UserError, match=message):
        facts_of(labels, tmp_path, task=task)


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


def test_a_stream_knows_what_stood_for_a_missing_value(command):
    table = labelled_sequences()
    table.loc[::9, "level"] = -9999
    table.to_csv("long.csv", index=False)
    command(f"{SEQUENCES} --config smoke --data.path long.csv --out run")
    run = lstmlab.load("run")
    assert run.stream().push({"level": -9999, "noise": "0.5"}).equals(run.stream().push([np.nan, 0.5]))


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


def test_a_few_new_rows_are_read_as_the_training_table_was(command):
    table = labelled_rows().assign(doors=np.resize(["02", "4", "5more"], 90))
    table.loc[::9, "mass"] = -9999
    table.to_csv("rows.csv", index=False)
    command("train bp_table --config smoke --data.path rows.csv --out run")
    run = lstmlab.load("run")
    assert run.facts["categories"]["doors"] == ["02", "4", "5more"]
    expected = run.predict(table.replace({-9999: np.nan}))
    for count in (1, 3):
        table[:count].to_csv("new.csv", index=False)
        pd.testing.assert_frame_equal(run.predict("new.csv"), expected[:count], atol=1e-6)


def test_row_numbers_give_no_answer_away_in_any_order(tmp_path):
    table = labelled_rows().assign(n=range(90), PatientID=range(0, 900, 10), seen=pd.date_range("2024", periods=90))
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False, date_format="%d.%m.%Y")
    data = LabelledRows(tmp_path / "t.csv")
    data.setup("fit")
    assert data.facts["features"] == ["mass", "ratio", "site"]


@pytest.mark.parametrize("form", ["%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
def test_sequences_are_ordered_by_dates_as_people_write_them(form, tmp_path):
    table = labelled_sequences()
    table["day"] = pd.Timestamp("2024-01-28") + pd.to_timedelta(table.groupby("id").cumcount(), unit="D")
    table[::-1].to_csv(tmp_path / "t.csv", index=False, date_format=form)
    data = LabelledSequences(tmp_path / "t.csv", time="day")
    data.setup("fit")
    values, _, labels = data.splits.train[torch.arange(len(data.splits.train))]
    assert values[:, 0, 0].tolist() == [40 if data.facts["classes"][label] == "up" else 60 for label in labels]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("about 5", "--data.reading.missing. To leave the column out"),
        ("inf", "--data.reading.missing=inf"),
        ("999", "--data.reading.real 'ratio=999'"),
        ("2e45", "Rescale it"),
    ],
)
def test_a_bad_cell_gets_advice_that_this_command_takes(cell, message, command):
    table = labelled_rows().astype({"ratio": str})
    table.loc[[5, 6], "ratio"] = ["-2.5", cell]
    table.to_csv("rows.csv", index=False)
    assert message in command("train bp_table --data.path rows.csv", status=2).err


@pytest.mark.parametrize("given", ["=-37", " ratio=-37", " [-37,gone]"])
def test_a_missing_value_is_named_as_to_forecast(given, command):
    table = labelled_rows()
    table.loc[::9, "ratio"] = -37
    table.to_csv("rows.csv", index=False)
    command(f"train bp_table --config smoke --data.path rows.csv --data.reading.missing{given} --out run")
    run = lstmlab.load("run")
    pd.testing.assert_frame_equal(run.predict(table), run.predict(table.replace({-37: np.nan})))


@pytest.mark.parametrize("kind", [LabelledRows, LabelledSequences])
def test_copies_of_a_training_sample_are_not_tested_on(kind, tmp_path):
    table = labelled_rows().assign(id="") if kind is LabelledRows else labelled_sequences()
    pd.concat([table.assign(id=table.id + copy) for copy in "abc"]).to_csv(tmp_path / "t.csv", index=False)
    data = kind(tmp_path / "t.csv", features=[name for name in table if name not in ("id", "label")])
    data.setup("fit")
    train, val, test = ({str(part[torch.tensor([at])][0]) for at in range(len(part))} for part in data.splits)
    assert len(train | val | test) == len(train) + len(val) + len(test) == sum(map(len, data.splits)) / 3


def test_a_table_of_flags_is_still_split_by_rows(tmp_path):
    labelled_rows()[["site", "label"]].to_csv(tmp_path / "t.csv", index=False)
    data = LabelledRows(tmp_path / "t.csv", val_share=0.1)
    data.setup("fit")
    assert [len(part) for part in data.splits] == [63, 9, 18]
