"""Numbers written for people."""

import math

EXACT_DECIMALS = 3
MOST_DECIMALS = 4
UNKNOWN = "?"


def with_error(value: float, error: float) -> str:
    """A log evidence or log Bayes factor, to the digits that its error supports."""
    if not math.isfinite(value):
        return UNKNOWN
    if not math.isfinite(error):
        return f"{nats(value)} ± {UNKNOWN}"
    if error == 0:
        return nats(value, EXACT_DECIMALS)
    decimals = 1 if error >= 1 else 2 if error >= 0.1 else 3 if error >= 0.001 else MOST_DECIMALS
    return f"{nats(value, decimals)} ± {nats(max(error, 10.0**-MOST_DECIMALS), decimals)}"


def nats(value: float, decimals: int = 2) -> str:
    if not math.isfinite(value):
        return UNKNOWN
    return f"{value:z.{decimals}f}" if abs(value) < 1e13 else f"{value:.6g}"


def to_spread(value: float, spread: float) -> str:
    """A value to the second significant digit of its posterior spread."""
    if not (math.isfinite(value) and math.isfinite(spread) and spread > 0):
        return f"{value:.6g}"
    last = math.floor(math.log10(spread)) - 1
    if last >= -6 and abs(value) < 1e7 and last < 6:
        return f"{value:z.{max(-last, 0)}f}"
    first = math.floor(math.log10(abs(value))) if value else last
    return f"{value:.{min(max(first - last, 1), 15)}e}"


def percent(probability: float) -> str:
    """Never rounded to a certainty that the evidence cannot give."""
    if math.isnan(probability):
        return UNKNOWN
    if probability > 0.999:
        return ">99.9%"
    return "<0.1%" if probability < 0.001 else f"{probability:.1%}"


def odds(log_odds: float) -> str:
    """Odds of at least evens, as `12 to 1`."""
    if log_odds > math.log(1e6):
        return f"10^{log_odds / math.log(10):.0f} to 1"
    ratio = math.exp(log_odds)
    return f"{ratio:.1f} to 1" if ratio < 10 else f"{float(f'{ratio:.2g}'):,.0f} to 1"


def multiple(factor: float) -> str:
    """A ratio to three significant digits, without an exponent where one can be spared."""
    return f"{float(f'{factor:.3g}'):,.12g}"


def level_percent(level: float) -> str:
    """The level of an interval, or of one of its ends, as it was asked for: `95%`, `2.5%`."""
    return f"{100 * level:.6g}%"


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"
