"""Jobs that cannot fit in memory are refused before any of their work is done."""

from unittest import mock

import numpy as np
import pandas as pd
import plain
import pytest
from plain import XY

import spatialres as sr
from spatialres.estimation.objective import Objective
from spatialres.inference import kriging
from spatialres.messages import errors


@pytest.fixture(autouse=True)
def four_gigabytes(monkeypatch):
    monkeypatch.setattr(errors, "_memory", lambda: 4e9)


def refused_unfitted(words, *arguments, **options):
    with (
        mock.patch.object(Objective, "evaluation", side_effect=AssertionError("It was evaluated.")),
        pytest.raises(errors.TooLargeError, match=words),
    ):
        sr.gls(*arguments, **options)


def test_a_sum_with_a_field_of_many_areas():
    data = pd.DataFrame(np.random.default_rng(0).random((9000, 3)), columns=[*XY["coords"], "y"])
    both = sr.CAR(neighbors=6) + sr.Exponential()
    refused_unfitted("dense covariance of 9,000 areas needs 3.2 GB", "y ~ 1", data, both, **XY)


def test_many_crossed_effects():
    random, rows = np.random.default_rng(0), np.arange(40_000)
    data = pd.DataFrame({"g": rows // 4, "h": random.permutation(rows) % 9000, "y": np.sin(rows)})
    refused_unfitted("9,000 crossed .* needs 2.6 GB", "y ~ 1 + (1 | g) + (1 | h)", data)


def test_a_map_is_refused_after_one_cell():
    fit = sr.gls("y ~ 1", plain.field(60), sr.Exponential(), **XY)
    with (
        mock.patch.object(kriging, "_table", wraps=kriging._table) as kriged,
        pytest.raises(errors.TooLargeError, match=r"A map of .* Write it to a file"),
    ):
        fit.map(None, 1e-4)
    assert sum(len(call.args[1].frame) for call in kriged.call_args_list) < 100
