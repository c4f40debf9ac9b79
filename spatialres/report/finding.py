"""The outcome of an analysis in plain words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from scipy import special

from spatialres.comparison import compare
from spatialres.covariance.spatial import SpatialCorrelation
from spatialres.covariance.temporal import CompoundSymmetry
from spatialres.display import counted, number, p_equals

if TYPE_CHECKING:
    from spatialres.report.evidence import Evidence
    from spatialres.report.outcome import Outcome

ALPHA = 0.05
ABOUT_AS_GOOD = 2.0  # In AICc.
_MOST_TERMS = 4


def finding(analysis: Outcome) -> Iterator[str]:
    """Is it there; which model, over what distance; is it gone; and what it changes."""
    correlation, observations = (
        analysis.best.correlation,
        analysis.best.estimates.study.observations,
    )
    yield " ".join(_presence(analysis))
    yield " ".join(
        [*_choice(analysis), *(correlation.finding(observations) if correlation else ())]
    )
    if analysis.best is not analysis.independent:
        if leftover := " ".join(_leftover(analysis)):
            yield leftover
        yield " ".join(_changes(analysis))
    if cautions := " ".join(_cautions(analysis)):
        yield cautions
    yield analysis.methods
    yield analysis.call


def _tests(evidence: Evidence) -> dict[str, dict[str, float]]:
    found = {"in space": evidence.in_space(), "in time": evidence.in_time()}
    return {where: tests for where, tests in found.items() if tests}


def _rejects(tests: dict[str, float]) -> bool:
    """Several tests of one question share the level."""
    return min(tests.values()) <= ALPHA / len(tests)


def _cited(tests: dict[str, float]) -> str:
    return "; ".join(f"{name}, {p_equals(p)}" for name, p in tests.items())


def _and(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _presence(analysis: Outcome) -> Iterator[str]:
    tests = _tests(analysis.before)
    if "in time" not in tests and (shared := analysis.fits.get("CompoundSymmetry")):
        p = compare(analysis.independent, shared)["p"].iloc[1]
        tests["within groups"] = {"likelihood-ratio test": p}
    for where, found in tests.items():
        if _rejects(found):
            yield f"The residuals are correlated {where} ({_cited(found)})."
        else:
            clear = "clear " if min(found.values()) < 0.1 else ""
            yield f"There is no {clear}sign of correlation {where} ({_cited(found)})."
    if not tests:
        yield "There are too few pairs of rows to test for correlation."
    pattern = analysis.before.signature
    if pattern is not None and pattern.pattern != "uncorrelated":
        yield pattern.reason
        if isinstance(analysis.best.correlation, CompoundSymmetry):
            yield "Lasting differences between the groups account for that."
        elif pattern.pattern in ("periodic", "non-stationary"):
            yield f"That points to a term missing from the formula. {pattern.advice}"


def _choice(analysis: Outcome) -> Iterator[str]:
    deltas = analysis.table["delta"].dropna()
    rivals = [str(name) for name in deltas.index[1:] if deltas[name] <= ABOUT_AS_GOOD]
    if analysis.best is analysis.independent:
        yield "No correlation structure beats the independent fit by AICc, so that fit stands."
        if any(map(_rejects, _tests(analysis.before).values())):
            yield "What the tests see may be a missing predictor, outliers or uneven variance."
        return
    gain = deltas["independent"]
    yield f"The best model is {analysis.name}, {gain:,.1f} AICc units better than independence."
    if rivals:
        names = _and(["the independent fit" if name == "independent" else name for name in rivals])
        verb = "is" if len(rivals) == 1 else "are"
        yield f"{names[0].upper()}{names[1:]} {verb} about as good (within 2 units)."
    tests = _tests(analysis.before)
    if "independent" in rivals or (tests and not any(map(_rejects, tests.values())) and gain < 6):
        yield "The evidence for any correlation is weak, so take what follows lightly."
    elif "anisotropic" in analysis.name and rivals:
        yield "The evidence that direction matters is weak."


def _leftover(analysis: Outcome) -> Iterator[str]:
    correlation, tests = analysis.best.correlation, _tests(analysis.after)
    modelled = "in space" if isinstance(correlation, SpatialCorrelation) else "in time"
    for where, found in tests.items():
        neighbors = found.get("Moran's I")
        if not _rejects(found):
            clear = "clear " if min(found.values()) <= ALPHA else ""
            yield f"Its residuals show no {clear}correlation left {where} ({_cited(found)})."
        elif neighbors is not None and neighbors > ALPHA:
            yield (
                f"Neighbouring residuals are no longer alike, but their variogram still strays "
                f"from its envelope ({_cited(found)}). Look for a broad pattern or uneven "
                "variance."
            )
        elif where != modelled or isinstance(correlation, CompoundSymmetry):
            yield (
                f"It leaves the correlation {where} unexplained ({_cited(found)}). No structure "
                "here models both at once, so the standard errors may still be too small."
            )
        else:
            yield (
                f"Some correlation is left {where} ({_cited(found)}), so the standard errors may "
                "still be too small. A predictor or a trend may be missing."
            )


def _cautions(analysis: Outcome) -> Iterator[str]:
    best = analysis.best
    sizes = best.residuals("standardized").abs().to_numpy()
    # Normal errors would pass this in one data set in a thousand.
    if (wild := sizes > -special.ndtri(5e-4 / best.nobs)).any():
        rows = best.estimates.sites.named(wild)
        yield (
            f"Some residuals are far too large for normal errors ({rows}). "
            "Check those values or transform the response: outliers can sway all of the above."
        )
    if (
        best is not analysis.independent
        and best.loo().rmse > 1.02 * analysis.independent.loo().rmse
    ):
        yield "The best model predicts left-out rows worse than the independent fit, so doubt it."


def _changes(analysis: Outcome) -> Iterator[str]:
    table, design = analysis.coefficients, analysis.best.estimates.design
    # A term within an interaction holds only where the other variable is 0, so it is left out.
    parts = {term: set(term.split(":")) for term in design.terms if term != "Intercept"}
    terms = [t for t in parts if not any(parts[t] < other for other in parts.values())] or [
        "Intercept"
    ]
    before, after = analysis.terms["p_independent"], analysis.terms["p"]
    flipped = {term: (before[term] <= ALPHA) != (after[term] <= ALPHA) for term in terms}
    shown = sorted(terms, key=lambda term: not flipped[term])[:_MOST_TERMS]
    yield "Allowing for the correlation,"
    for position, term in enumerate(term for term in terms if term in shown):
        rows, opening = table.iloc[design.terms[term]], "The" if position else "the"
        verdict = f"{p_equals(after[term])}; independent fit: {p_equals(before[term])}"
        if len(rows) == 1:
            row = rows.iloc[0]
            text = (
                f"{opening} coefficient of {rows.index[0]} goes from "
                f"{number(row['estimate_independent'], 3)} to {number(row['estimate'], 3)}, and "
                f"its standard error from {number(row['se_independent'], 3)} to "
                f"{number(row['se'], 3)}"
            )
        else:
            ratio = (rows["se"] / rows["se_independent"]).median()
            text = f"{opening} standard errors of {term} are about {ratio:.2f} times what they were"
        yield f"{text} ({verdict})."
        if flipped[term]:
            yield f"It is {'now' if after[term] <= ALPHA else 'no longer'} significant at 5%."
    if len(terms) > len(shown):
        yield f"The table has the other {counted(len(terms) - len(shown), 'term')}."
