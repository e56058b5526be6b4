"""All of `lstmlab forecast`: a pretrained LSTM, adapted to a table, backtested and reported."""
