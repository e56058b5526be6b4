"""From a table to the pieces of a forecaster, and from its forecasts to a verdict. Imports no Lightning."""
