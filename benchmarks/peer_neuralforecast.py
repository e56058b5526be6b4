"""neuralforecast's LSTM with its defaults, on the hourly tables of commands.py, whose peer it is."""

import sys

import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.models import LSTM

load = NeuralForecast.load


def read(file):
    return pd.read_csv(file, parse_dates=["time"]).rename(columns={"time": "ds"}).assign(unique_id=0)


def forecast(folder, file):
    # One decay, after the last step, is none. The default for none is a float, which torch refuses.
    model = NeuralForecast([LSTM(h=24, input_size=72, num_lr_decays=1)], freq="h")
    model.fit(read(file))
    model.save(folder, save_dataset=False)
    print(model.predict().to_csv())


def predict(folder, file):
    print(load(folder).predict(read(file)).to_csv())


if __name__ == "__main__":
    {"forecast": forecast, "predict": predict}[sys.argv[1]](*sys.argv[2:])
