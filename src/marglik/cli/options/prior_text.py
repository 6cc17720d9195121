"""Priors typed on the command line, as they are written in Python."""

import ast
import inspect
import re
from typing import Any

from marglik.cli.loading import quick_imports
from marglik.errors import InputError

FAMILIES = (
    "Beta",
    "Cauchy",
    "Chi",
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "LKJ",
    "LogNormal",
    "LogUniform",
    "Normal",
    "StudentT",
    "TruncatedNormal",
    "Uniform",
)
# The name ends at the first = or ~ that is not inside brackets.
_ASSIGNMENT = re.compile(r"((?:[^=~(\[]|[(\[].*?[)\]])+?)\s*[=~]\s*(.+)")


def parse_named_prior(text: str) -> tuple[str, Any]:
    """The value of --prior."""
    if (found := _ASSIGNMENT.fullmatch(text.strip())) is None:
        raise InputError(f'--prior takes NAME=PRIOR, such as "a=Normal(0, 1)", not {text!r}.')
    return found[1], parse_prior(found[2], "--prior")


def parse_prior(text: str | None, flag: str) -> Any:
    """Read "Gamma(2, rate=0.5)" as a prior, and "1.5" or "1, 2" as numbers. Nothing is executed."""
    if text is None:
        return None
    with quick_imports():
        import numpy as np

        import marglik.priors

    try:
        node = ast.parse(text.strip(), mode="eval").body
        if not isinstance(node, ast.Call):
            return np.array(ast.literal_eval(node), dtype=float).tolist()
        family = ast.unparse(node.func).removeprefix("ml.")
        arguments = [ast.literal_eval(argument) for argument in node.args]
        keywords = {str(word.arg): ast.literal_eval(word.value) for word in node.keywords}
    except (SyntaxError, TypeError, ValueError):
        raise InputError(
            f"{flag} cannot read {text!r}. Write a prior with plain numbers, such as "
            '"Normal(0, 10)" or "Gamma(2, rate=0.5)".'
        ) from None
    if family.startswith(("stats.", "scipy.stats.")):
        return _from_scipy(family.rpartition(".")[2], arguments, keywords, f"{flag} {text}")
    if family not in FAMILIES:
        raise InputError(
            f"{flag} has no prior {family!r}. Choose from {', '.join(FAMILIES)}, or name one of "
            'SciPy\'s, as in "stats.lomax(1)".'
        )
    if family == "LKJ" and len(arguments) + len(keywords) == 1:
        arguments.insert(0, 2)  # LKJ(eta), as brms writes it. The model knows the size.
    make = getattr(marglik.priors, family)
    try:
        return make(*arguments, **keywords)
    except TypeError:
        usage = [
            f"{name}=..." if each.kind is each.KEYWORD_ONLY else name
            for name, each in inspect.signature(make).parameters.items()
            if name != "shape"
        ]
        raise InputError(f"{flag} {text}: write {family}({', '.join(usage)}).") from None


def _from_scipy(name: str, arguments: list[Any], keywords: dict[str, Any], given: str) -> Any:
    from scipy import stats

    family = getattr(stats, name, None)
    if not isinstance(family, stats.rv_continuous):
        raise InputError(f"{given}: SciPy has no continuous distribution {name!r}.")
    try:
        return family(*arguments, **keywords)
    except TypeError:
        usage = ", ".join(filter(None, (family.shapes, "loc=...", "scale=...")))
        raise InputError(f"{given}: write stats.{name}({usage}).") from None
