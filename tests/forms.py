"""Ways to write one study in another form, and to take its answers back to the first.

A change is a function from one `Form` to another, so changes compose. A new one joins the
invariance test by an entry in `CHANGES`.
"""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyproj
from random_studies import CRS, RandomStudy

import spatialres as sr


@dataclass(frozen=True)
class Form:
    """The response is `y_unit`·y + `y_origin` of the first form's, and likewise x."""

    study: RandomStudy
    changes: tuple[str, ...] = ()
    labels: dict = field(default_factory=dict)  # Each level's first name, by its name here.
    y_unit: float = 1.0
    y_origin: float = 0.0
    x_unit: float = 1.0
    x_origin: float = 0.0
    metres: float = 1.0  # In the unit of a range.

    def with_rows(self, change, **fields):
        """The same change to the fitted rows and to the new ones."""
        study = replace(self.study, data=change(self.study.data), new=change(self.study.new))
        return replace(self, study=study, **fields)

    def with_options(self, **options):
        return replace(self, study=replace(self.study, options=self.study.options | options))

    def level(self, values):
        """Values of the response, in the first form."""
        return (values - self.y_origin) / self.y_unit

    def spread(self, values):
        """Differences or standard deviations of the response, in the first form."""
        return values / self.y_unit

    def table(self, table):
        """A table of levels and spreads, with its rows under their first names."""
        table = pd.DataFrame(table).rename(index=self.labels).sort_index()
        for name in table.columns.intersection(["mean", "lower", "upper", "observed", "predicted"]):
            table[name] = self.level(table[name])
        spreads = ["se", "se_conditional", "effect", "residual", "sed", "least", "greatest", "lsd"]
        for name in table.columns.intersection(spreads):
            table[name] = self.spread(table[name])
        return table.select_dtypes("number")

    def named(self, level):
        """What a level of the first form is called here."""
        return {first: own for own, first in self.labels.items()}.get(level, level)


def shuffled_rows(form, random):
    return form.with_rows(lambda rows: rows.sample(frac=1, random_state=random))


def renamed_levels(form, random):
    """Their order changes too, and with it the factor's baseline."""
    names = {"f": {"a": "wet", "b": "dry", "c": "moist"}}
    for column in ("station", "observer", "region"):
        levels = pd.concat([form.study.data, form.study.new])[column].unique()
        names[column] = {old: f"{column} {k}" for k, old in enumerate(random.permutation(levels))}
    labels = {new: str(old) for each in names.values() for old, new in each.items()}
    return form.with_rows(
        lambda rows: rows.assign(**{name: rows[name].map(to) for name, to in names.items()}),
        labels=labels,
    )


def reversed_parts(form, random):
    """Those of a sum or product, and the random terms."""

    def reverse(correlation):
        if not isinstance(correlation, sr.Sum | sr.Product):
            return correlation
        return type(correlation)(*map(reverse, correlation.parts[::-1]), nugget=correlation.nugget)

    formula = re.sub(r"(\([^()]*\|[^()]*\)) \+ (\(.*\))", r"\2 + \1", form.study.formula)
    study = replace(form.study, formula=formula, correlation=reverse(form.study.correlation))
    return replace(form, study=study)


def other_units(form, random):
    x_unit, y_unit = 10.0 ** random.choice([-4, -2, 3, 5], 2)
    y_unit = 1.0 if form.study.family else y_unit
    return form.with_rows(
        lambda rows: rows.assign(x=rows["x"] * x_unit, y=rows["y"] * y_unit),
        x_unit=x_unit,
        y_unit=y_unit,
    )


def other_origins(form, random):
    x_origin, y_origin = 2000 * form.x_unit, 0.0 if form.study.family else -273 * form.y_unit
    if "x" in form.study.options.get("variance", ""):
        x_origin /= 100  # σ is that at x = 0, which must stay within the range of a float.
    return form.with_rows(
        lambda rows: rows.assign(
            x=rows["x"] + x_origin, y=rows["y"] + y_origin, t=rows["t"] + 1990
        ),
        x_origin=x_origin,
        y_origin=y_origin,
    )


def times_as_dates(form, random):
    start = pd.Timestamp("2019-12-29")
    return form.with_rows(lambda rows: rows.assign(t=start + pd.to_timedelta(rows["t"], unit="D")))


def projected(rows, crs):
    move = pyproj.Transformer.from_crs(CRS, crs, always_xy=True).transform
    east, north = move(rows["east"].to_numpy(), rows["north"].to_numpy())
    return rows.assign(east=east, north=north)


def other_crs(form, random):
    """Degrees, the next zone, or feet. Their distances agree to a part in a thousand."""
    feet = "+proj=utm +zone=32 +datum=WGS84 +units=ft"
    crs, metres = [(4326, 1000.0), (32633, 1.0), (feet, 0.3048)][random.integers(3)]
    return form.with_rows(lambda rows: projected(rows, crs), metres=metres).with_options(crs=crs)


CHANGES = [
    shuffled_rows,
    renamed_levels,
    reversed_parts,
    other_units,
    other_origins,
    times_as_dates,
    other_crs,
]


def another_form(study, seed, changes=None):
    """The study after these changes, or after some that the seed picks."""
    random, form = np.random.default_rng([seed, 1]), Form(study)
    for change in changes or [change for change in CHANGES if random.random() < 0.6]:
        form = replace(change(form, random), changes=(*form.changes, change.__name__))
    return form
