"""What results and comparisons say about themselves."""

import math
from bisect import bisect
from collections.abc import Iterator
from itertools import islice

import numpy as np

from marglik.numerics.weights import effective_size
from marglik.priors.families.discrete import Categorical
from marglik.results.posterior import LEVEL, Statistics, element_label, is_numeric, tails_of
from marglik.results.predictions.fit import POOR_FIT
from marglik.results.record import ResultRecord
from marglik.results.standings import Standings
from marglik.text.blocks import Block, Table, printable
from marglik.text.digits import level_percent, nats, odds, p_value, percent, to_spread, with_error
from marglik.text.words import counted, listed, quoted
from marglik.verdict import Caveat

MOST_PARAMETERS, MOST_ARRAYS = 30, 10
DRAWS_FOR_SDS = 400
MOST_DATA, FIRST_DATA = 12, 4
MOST_MODELS = 30
MOST_LABELS = 8
LEAST_SHARE = 0.001
# A probability that the errors leave wider than this is printed as a range.
WIDEST_PROBABILITY = 0.1
SIMILAR_NATS = 0.1
FEWEST_DRAWS_SUMMARISED = 5

# The scale of Kass & Raftery (1995), in nats of log Bayes factor.
STRENGTH_STEPS = (1, 3, 5)
STRENGTHS = (
    "barely worth a mention",
    "positive evidence",
    "strong evidence",
    "very strong evidence",
)


def verdict(trusted: bool) -> str:
    return "trusted" if trusted else "NOT TRUSTED"


def headline(result: ResultRecord) -> str:
    value = with_error(result.log_z, result.log_z_error)
    exact = "exact, " if result.log_z_error == 0 else ""
    return f"{printable(result.name)}: log Z = {value} ({exact}{verdict(result.trusted)})"


def has_too_few_draws(result: ResultRecord) -> bool:
    """A run cut short may leave one draw with all the weight, and so an sd of nearly 0."""
    log_weights = result.posterior.log_weights
    if result.trusted or not len(log_weights):
        return False
    return bool(effective_size(log_weights) < FEWEST_DRAWS_SUMMARISED)


def explain_result(result: ResultRecord) -> str:
    if not math.isfinite(result.log_z):
        return f"The run for {quoted(result.name)} gave no estimate."
    if has_too_few_draws(result):
        return "The run left too few draws to describe the posterior."
    if math.isnan(result.information):
        lack = "a separate prior" if len(result.posterior) else "posterior draws"
        return f"Without {lack}, log Z cannot be split into fit and Occam penalty."
    return (
        f"log Z is a fit (mean log L) of {nats(result.mean_log_likelihood)}, less an Occam "
        f"penalty (Information) of {nats(result.information)} nats for the prior that the "
        "data ruled out."
    )


def explain_comparison(
    comparison: Standings, first: str | None = None, second: str | None = None
) -> str:
    first = comparison.best if first is None else first
    if second is None:
        rivals = comparison.rivals if first == comparison.best else []
        second = next((name for name in (*rivals, *comparison.ranking) if name != first), None)
    if second is None:
        return explain_result(comparison[first])
    return explain_pair(comparison, first, second)


def explain_pair(comparison: Standings, first: str, second: str) -> str:
    factor, error = comparison.log_bayes_factor(first, second)
    if not math.isfinite(factor):
        lacking = [name for name in (first, second) if not math.isfinite(comparison[name].log_z)]
        return f"There is no Bayes factor, because there is no estimate for {listed(lacking)}."
    if factor < 0:
        first, second, factor = second, first, -factor
    if (margin := comparison.margin(first, second)) and factor <= margin:
        doubt = (
            ""
            if comparison[first].trusted and comparison[second].trusted
            else ", and cannot be trusted"
        )
        return (
            f"The estimates cannot tell {quoted(first)} from {quoted(second)}: they differ by "
            f"{with_error(factor, error)} nats{doubt}."
        )
    if not (comparison[first].trusted and comparison[second].trusted):
        return (
            f"The estimates favour {quoted(first)} over {quoted(second)} by "
            f"{with_error(factor, error)} nats, but they cannot be trusted."
        )
    sentence = (
        f"The data favour {quoted(first)} over {quoted(second)} by "
        f"{with_error(factor, error)} nats "
        f"({odds(factor)}, {STRENGTHS[bisect(STRENGTH_STEPS, factor)]})"
    )
    reason = _reason(*comparison.split_bayes_factor(first, second))
    sentence += f": {reason}." if reason else "."
    if comparison.ranking.index(second) < comparison.ranking.index(first):
        sentence += f" The model prior outweighs this, and puts {quoted(second)} ahead."
    return sentence


def _reason(gain: float, penalty: float) -> str:
    if math.isnan(gain + penalty):
        return ""
    fit = f"fits {nats(abs(gain))} nats {'better' if gain > 0 else 'worse'}"
    price = f"{nats(abs(penalty))} nats {'more' if penalty > 0 else 'less'} in Occam penalty"
    if max(abs(gain), abs(penalty)) < SIMILAR_NATS:
        return "the two fit about equally well and pay about the same Occam penalty"
    if abs(gain) < SIMILAR_NATS:
        return f"it fits about as well, and pays {price}"
    if gain < 0:
        return f"it {fit}, but it is simpler and pays {price}"
    if penalty > 0:
        return f"it {fit}, which outweighs paying {price}"
    return f"it {fit}, and also pays {price}"


def caveat_line(caveat: Caveat, about: str = "") -> str:
    is_grave = caveat.blocks_trust or caveat.code == POOR_FIT
    return f"{'Warning' if is_grave else 'Note'}{about}: {caveat}"


def search_sentence(result: ResultRecord) -> str:
    """What the search covered; empty if there was none, or if it left no record."""
    share = result.original.diagnostics.get("smallest_basin")
    if share is None or not math.isfinite(share):
        return ""
    prior = "the prior" if result.origin is None else "the original prior"
    return _coverage("The search", share, prior)


def searches_sentence(comparison: Standings) -> str:
    """The same for the least searched of the models."""
    if len(comparison) == 1:
        return search_sentence(comparison[comparison.best])
    sampled = [each.original for each in comparison.results.values() if each.stop_reason != "exact"]
    shares = [each.diagnostics.get("smallest_basin", math.nan) for each in sampled]
    if not shares or not all(map(math.isfinite, shares)):
        return ""
    return _coverage("The searches", max(shares), "a model's prior")


def _coverage(subject: str, share: float, prior: str) -> str:
    if share >= 1:
        return f"{subject} ended too soon to rule out a missed mode of any size."
    if share <= 0:
        return f"{subject} covered the whole of {prior}."
    return (
        f"{subject} could have missed a mode only if its basin holds less than about 1 part in "
        f"{float(f'{1 / share:.2g}'):,.0f} of {prior}."
    )


def fit_sentences(result: ResultRecord) -> Iterator[str]:
    if (fit := result.fit) is None:
        return
    if point := result.best_point:
        rows = {row.name: row for row in result.posterior.statistics(MOST_PARAMETERS)}
        values = (
            f"{label} = {to_spread(value, rows[label].sd / 10 if label in rows else 0)}"
            for label, value in point.items()
        )
        yield f"The best fit has {', '.join(values)}."
    if fit.chi_squared_p_value is not None:
        yield (
            f"At the best fit, chi-squared is {fit.chi_squared:.1f} on "
            f"{counted(fit.degrees_of_freedom or 0, 'degree')} of freedom "
            f"({p_value(fit.chi_squared_p_value)})."
        )
    outcome = "fails" if fit.is_poor else "finds no large fault"
    yield f"The posterior predictive check {outcome} ({p_value(fit.p_value)})."


def result_blocks(result: ResultRecord, level: float = LEVEL) -> Iterator[Block]:
    yield headline(result)
    yield from map(caveat_line, result.fit.caveats("The model") if result.fit else ())
    yield from map(caveat_line, result.warnings)
    cost = f" {result.n_calls:,} likelihood calls; stop reason: {result.stop_reason}."
    yield explain_result(result) + (cost if result.n_calls > 1 else "")
    if coverage := search_sentence(result):
        yield coverage
    if checks := " ".join(fit_sentences(result)):
        yield checks
    yield from parameter_blocks(result, level)
    yield from prior_blocks(result)
    yield from _mock_blocks(result)
    yield from result.notes


def prior_blocks(result: ResultRecord) -> Iterator[Block]:
    rows = [(name, record.description) for name, record in result.priors.items()]
    if rows:
        yield Table(("parameter", "prior"), rows[:MOST_PARAMETERS], left=(0, 1))
    if len(rows) > MOST_PARAMETERS:
        yield f"... and {len(rows) - MOST_PARAMETERS:,} more, in result.priors."
    if result.constraint is not None:
        yield "The prior is cut by a constraint, and renormalised."


def rounded(row: Statistics) -> list[str]:
    """To the digits that the sd supports, but a positive quantity that spans decades is never 0."""
    return [
        to_spread(value, min(row.sd, abs(value)) if row.low > 0 else row.sd) for value in row[1:]
    ]


def parameter_blocks(result: ResultRecord, level: float = LEVEL) -> Iterator[Block]:
    if has_too_few_draws(result):
        return
    posterior = result.posterior
    rows = [(row.name, *rounded(row)) for row in posterior.statistics(MOST_PARAMETERS, level)]
    if rows:
        low, high = map(level_percent, tails_of(level))
        yield Table(("parameter", "mean", "sd", low, "median", high), rows)
    if hidden := sum(posterior.sizes.values()) - len(rows):
        yield f"... and {hidden:,} more: result.to_frame() has them all."
        yield from _array_blocks(result, {row[0] for row in rows})
    coded = [key for key, record in result.priors.items() if isinstance(record.prior, Categorical)]
    for name, shares in islice(posterior.categories(coded), MOST_PARAMETERS):
        likeliest = islice(shares.items(), MOST_LABELS)
        yield f"{name}: " + ", ".join(f"{label} ({percent(share)})" for label, share in likeliest)
    for name, values in posterior.values.items():
        if not isinstance(values, np.ndarray):
            counts = sorted(result.count_probabilities(name).items(), key=lambda row: -row[1])
            rows = [
                (str(count), percent(share))
                for count, share in sorted(counts[:MOST_LABELS])
                if share >= LEAST_SHARE
            ]
            yield Table((f"count of {name}", "probability"), rows, left=())


def _array_blocks(result: ResultRecord, shown: set[str]) -> Iterator[Block]:
    """One row for each array that the table of parameters cuts short."""
    posterior, weights = result.posterior, result.posterior.weights
    rows: list[tuple[str, ...]] = []
    for name, size in posterior.sizes.items():
        if size == 1 or len(rows) == MOST_ARRAYS:
            continue
        values = posterior.values[name]
        if posterior.element_label(name, tuple(n - 1 for n in values.shape[1:])) in shown:
            continue
        with np.errstate(all="ignore"):
            means = np.tensordot(weights, values, 1)
            sd = float(np.median(values[posterior.spread_rows(DRAWS_FOR_SDS)].std(axis=0)))
        extremes = np.unravel_index([means.argmin(), means.argmax()], means.shape)
        places = map(tuple, np.transpose(extremes).tolist())
        ends = [
            f"{to_spread(means[at], sd)} at {posterior.element_label(name, at)[len(name) :]}"
            for at in places
        ]
        rows.append((name, f"{size:,}", *ends, to_spread(sd, sd)))
    if rows:
        yield Table(("array", "elements", "lowest mean", "highest mean", "typical sd"), rows)


def component_blocks(result: ResultRecord) -> Iterator[Block]:
    """For each family of atoms, its recurring components and their scalar attributes."""
    for name, atoms in result.posterior.values.items():
        if isinstance(atoms, np.ndarray) or not (components := result.components(name)):
            continue
        keys = [key for key, values in atoms.items() if values.ndim == 2]
        rows = [
            (
                percent(each.probability),
                *(
                    f"{to_spread(each.mean[k], each.sd[k])} ± {to_spread(each.sd[k], each.sd[k])}"
                    for k in keys
                ),
            )
            for each in components
        ]
        yield Table((f"{name}: exists", *keys), rows, left=())


def comparable_data(result: ResultRecord) -> np.ndarray | None:
    """The data in the shape of the mock, when they are numbers that can stand beside it."""
    if result.mock is None or result.data is None or not is_numeric(result.data):
        return None
    if np.squeeze(result.data).shape != np.squeeze(result.mock).shape:
        return None
    return result.data.reshape(result.mock.shape).astype(float)


def _mock_blocks(result: ResultRecord) -> Iterator[Block]:
    if result.mock is None or result.mock_sd is None or has_too_few_draws(result):
        return
    data, rows = comparable_data(result), []
    shown = FIRST_DATA if result.mock.size > MOST_DATA else MOST_DATA
    for index in islice(np.ndindex(result.mock.shape), shown):
        mock, sd = float(result.mock[index]), float(result.mock_sd[index])
        observed = () if data is None else (f"{data[index]:.6g}",)
        rows.append((element_label("", index), *observed, to_spread(mock, sd), to_spread(sd, sd)))
    yield Table(("", *(() if data is None else ("Data",)), "Mock", "sd"), rows)
    if result.mock.size > shown:
        more = f"... and {result.mock.size - shown:,} more, in result.mock."
        if data is not None and (known := np.isfinite(data - result.mock)).any():
            rms = np.sqrt(np.square((data - result.mock)[known]).mean())
            more += f" The root mean square of Data - Mock is {rms:.3g}."
        yield more


def model_probability(comparison: Standings, name: str) -> str:
    if not math.isfinite(comparison[name].log_z):
        return percent(math.nan)
    if len(comparison) == 1:
        return "100%"
    probability, (low, high) = comparison.probabilities[name], comparison.probability_ranges[name]
    if high - low <= WIDEST_PROBABILITY and not math.isnan(probability):
        return percent(probability)
    if high - low > 1 - WIDEST_PROBABILITY:
        return percent(math.nan)
    return f"{math.floor(100 * low)}% to {math.ceil(100 * high)}%"


def has_model_prior(comparison: Standings) -> bool:
    return len(set(comparison.model_prior.values())) > 1


def comparison_table(comparison: Standings, most: int | None = None) -> Table:
    prior = comparison.model_prior if has_model_prior(comparison) else {}
    rows = []
    for name in comparison.ranking[:most]:
        result = comparison[name]
        factor = with_error(*comparison.log_bayes_factor(name, comparison.best))
        rows.append(
            (
                name,
                *([percent(prior[name])] if prior else []),
                model_probability(comparison, name),
                with_error(result.log_z, result.log_z_error),
                "0" if name == comparison.best else factor,
                nats(result.mean_log_likelihood),
                nats(result.information),
                "yes" if result.trusted else "NO",
            )
        )
    columns = ("probability", "log Z", "log B vs best", "fit", "penalty", "trusted")
    header = ("model", *(["prior"] if prior else []), *columns)
    return Table(header, rows, spare=(("fit", "penalty"), ("log B vs best",)))


def grouped_caveats(comparison: Standings) -> dict[Caveat, list[str]]:
    """Each model's caveats, said once for all the models that share them; grave ones first."""
    names: dict[Caveat, list[str]] = {}
    for name in comparison.ranking:
        for caveat in comparison[name].warnings:
            names.setdefault(caveat, []).append(name)
    return dict(sorted(names.items(), key=lambda item: not item[0].blocks_trust))


def comparison_blocks(comparison: Standings, most: int | None = MOST_MODELS) -> Iterator[Block]:
    poor_fit = [caveat for caveat in comparison.warnings if caveat.code == POOR_FIT]
    yield from map(caveat_line, poor_fit)
    yield comparison_table(comparison, most)
    if most is not None and len(comparison.results) > most:
        yield f"... and {len(comparison.results) - most:,} less probable models."
    yield explain_comparison(comparison)
    if coverage := searches_sentence(comparison):
        yield coverage
    yield from (caveat_line(each) for each in comparison.warnings if each not in poor_fit)
    for caveat, names in islice(grouped_caveats(comparison).items(), most):
        yield caveat_line(caveat, f" on {listed(names)}")
