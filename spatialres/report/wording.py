"""Pieces of the finding's sentences."""

from __future__ import annotations

from collections.abc import Sequence

from spatialres.data.sites.sites import Sites
from spatialres.report.evidence import Check

ALPHA = 0.05


def joined(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def percent(share: float) -> str:
    return "under 1%" if share < 0.005 else "over 99%" if share > 0.995 else f"{share:.0%}"


def within(sites: Sites) -> str:
    """The groups that a structure acts in, to follow its name."""
    if sites.group_names is None:
        return ""
    return f" within each {str(sites.group_names.name).strip('()')}"


def rejects(checks: Sequence[Check]) -> bool:
    """Several tests of one question share the level."""
    return any(check.p <= ALPHA / len(checks) for check in checks)


def cited(checks: Sequence[Check]) -> str:
    return "; ".join(map(str, checks))
