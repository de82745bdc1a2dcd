"""How far the error on recorded logs moves when each prior or budget is halved or doubled.

usage: python sims/priors.py LOG_OR_CONFIG TRUTH.csv [LOG_OR_CONFIG TRUTH.csv ...] [NAME ...]

The files are as for recorded.py, without an IMU. Each log's noise is estimated once, with the
defaults. Figures are the RMSE with half and with twice the value, over that with the default. The
first row changes each fractional value by 1%, which shows how much of a figure is chance.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from recorded import errors, follow

from kalmansac.filter.model.priors import Budget, Priors
from kalmansac.filter.state.drive import Drive

DEFAULTS = Priors()._asdict() | Budget()._asdict()
# These are probabilities that cannot be doubled, so their odds are.
SHARES = "stays_blind", "stays_failed", "stays_stuck", "stays_blocked", "share", "reflected"
SHARES += "slack", "pivotal", "convincing"


def scaled(name, factor):
    value = DEFAULTS[name]
    return factor * value / (factor * value + 1 - value) if name in SHARES else factor * value


def rmse(config, truth, changes):
    def record(kind):
        return kind(**{name: changes.get(name, DEFAULTS[name]) for name in kind._fields})

    with mock.patch.object(Drive, "priors", return_value=(record(Priors), record(Budget))):
        track = quietly(config)
    track = track[track.time.between(truth.time.min(), truth.time.max())]
    return np.sqrt(np.nanmean((errors(track, truth)[:2] ** 2).sum(axis=0)))


def quietly(log, *options):
    with contextlib.redirect_stdout(io.StringIO()):
        return follow(log, *options)


def main(folder):
    names = [word for word in sys.argv[1:] if word in DEFAULTS] or DEFAULTS
    files, logs = [word for word in sys.argv[1:] if word not in DEFAULTS], []
    for k, (log, truth) in enumerate(zip(files[::2], files[1::2], strict=True)):
        quietly(log, "--save-config", config := str(Path(folder, f"{k}.toml")))
        logs.append((config, table := pd.read_csv(truth), rmse(config, table, {})))

    def report(label, lower, higher):
        cells = [
            ", ".join(f"{rmse(config, truth, own) / usual:.2f}" for own in (lower, higher))
            for config, truth, usual in logs
        ]
        print("|", " | ".join([label, *cells]), "|", flush=True)

    print("| Changed |", " | ".join(files[::2]), "|\n|---|" + "--:|" * len(logs))
    print("| RMSE with the defaults |", " | ".join(f"{usual:.3g}" for *_, usual in logs), "|")
    fractions = [name for name, value in DEFAULTS.items() if value % 1 > 0]
    report("By 1%", *({name: scaled(name, by) for name in fractions} for by in (0.99, 1.01)))
    for name in names:
        report(f"`{name}`", {name: scaled(name, 0.5)}, {name: scaled(name, 2.0)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
