"""The two networks of the forecasting paper's section III, on Keras. They need the lstm extra."""

import os

import numpy as np

from galaxy_rf_destinations.core.units import DAY
from galaxy_rf_destinations.models.forest import Floats, Indices
from galaxy_rf_destinations.workload.forecasters import Predict, lags_for, origins_between, typical, windows
from galaxy_rf_destinations.workload.series import Series

os.environ.setdefault("KERAS_BACKEND", "jax")
import keras

# The paper gives the layers, and none of these.
UNITS, DROPOUT, BATCH = 32, 0.2, 128
MOST_EXAMPLES, MOST_UPDATES, MOST_EPOCHS = 20_000, 1500, 150


def lstm(past: Series, horizon: int) -> Predict:
    """Two LSTM layers for the intervals between arrivals; a convolution and an LSTM, with dropout, for slots."""
    keras.utils.set_random_seed(0)
    layers, lags, scale, width = keras.layers, lags_for(past), typical(past), len(past.names)
    if past.slot_seconds is None:
        hidden = [layers.LSTM(UNITS, return_sequences=True), layers.LSTM(UNITS), layers.Activation("relu")]
    else:
        convolution = layers.Conv1D(UNITS, 3, padding="causal", activation="relu")
        hidden = [convolution, layers.Dropout(DROPOUT), layers.LSTM(UNITS), layers.Dropout(DROPOUT)]
    network = keras.Sequential([*hidden, layers.Dense(horizon * width), layers.Reshape((horizon, width))])
    network.compile(keras.optimizers.Adam(3e-3), loss="mean_absolute_error")

    logs = np.log1p(past.values / scale)
    centre = np.median(logs, axis=0)

    def inputs(series: Series, origins: Indices) -> Floats:
        channels = np.log1p(series.values / scale) - centre
        if series.slot_seconds:
            turns = 2 * np.pi * (series.start + series.slot_seconds * np.arange(len(series)))[:, None] / (DAY, 7 * DAY)
            channels = np.hstack((channels, np.sin(turns), np.cos(turns)))
        return windows(channels, origins, -lags, 0)

    origins = origins_between(lags, len(past), horizon, MOST_EXAMPLES)
    # Whole batches, so that JAX compiles for one shape.
    origins = origins[len(origins) % BATCH :] if len(origins) > BATCH else origins
    network.fit(
        inputs(past, origins),
        windows(logs - centre, origins, 0, horizon),
        batch_size=BATCH,
        epochs=min(MOST_UPDATES // max(len(origins) // BATCH, 1), MOST_EPOCHS),
        verbose=0,
    )

    def predict(series: Series, origins: Indices) -> Floats:
        values: Floats = scale * np.expm1(network.predict_on_batch(inputs(series, origins)) + centre)
        return values

    return predict
