"""The tables and the plot of benchmarks/speed.py."""

from pathlib import Path
from statistics import geometric_mean, median

from matplotlib.figure import Figure

from benchmarks.peers import RACERS
from benchmarks.records import RIGHT_WITHIN, is_right, markdown, short_count

Runs = dict[str, dict[str, list[dict]]]  # problem -> sampler -> a record for each seed
SMALLEST_PLOTTED_ERROR = 1e-4


def latest(records: list[dict]) -> Runs:
    """The last series of each sampler on each problem; a series starts at seed 0."""
    runs: Runs = {}
    for record in records:
        series = runs.setdefault(record["problem"], {}).setdefault(record["peer"], [])
        if record["seed"] == 0:
            series.clear()
        series.append(record)
    return runs


def seconds(record: dict) -> float:
    """CPU time, less any spent compiling."""
    return record["cpu_s"] - record["jit_s"]


def cell(series: list[dict]) -> str:
    """The worst seed's deviation and error, then the median calls and CPU seconds."""
    for record in series:
        if "log_z" not in record:
            return "failed" if "failed" in record else f"over {record['stopped_at_s']:.3g} s"
    worst = max(series, key=lambda r: abs(r["log_z"] - r["exact"]))
    digits = 3 if worst["error"] < 0.05 else 2
    text = f"{worst['log_z'] - worst['exact']:+.{digits}f} ± {worst['error']:.{digits}f}"
    text = text if all(map(is_right, series)) else f"**{text}**"
    text += "" if all(r.get("trusted", True) for r in series) else " (not trusted)"
    calls, cpu_s = median(r["calls"] for r in series), median(map(seconds, series))
    return f"{text}, {short_count(calls)}, {cpu_s:.3g} s"


def our_median(samplers: dict[str, list[dict]], key: str) -> float | None:
    """A figure of ours, which counts only if every seed was trusted and right."""
    ours = samplers.get("marglik", [])
    if ours and all(is_right(r) and r["trusted"] for r in ours):
        return median(r[key] for r in ours)
    return None


def fastest_right(samplers: dict[str, list[dict]]) -> tuple[float, str] | None:
    times = [
        (seconds(r), name)
        for name, series in samplers.items()
        for r in series
        if name != "marglik" and is_right(r)
    ]
    return min(times, default=None)


def time_table(runs: Runs) -> str:
    rows, ratios = [], []
    for problem, samplers in runs.items():
        ours, best = our_median(samplers, "cpu_s"), fastest_right(samplers)
        row = [problem, cell(samplers["marglik"]) if "marglik" in samplers else "-"]
        row.append(f"{best[1]}: {cell(samplers[best[1]])}" if best else "none")
        lost = best and "marglik" in samplers
        rows.append([*row, f"{best[0] / ours:.1f}" if best and ours else "loss" if lost else "-"])
        ratios += [best[0] / ours] if best and ours else []
    if ratios:
        for label, measure in [("geometric mean", geometric_mean), ("smallest", min)]:
            rows.append([label, "", "", f"{measure(ratios):.1f}"])
    return markdown(["Problem", "marglik", "Fastest right peer", "Ratio"], rows)


def peer_table(runs: Runs) -> str:
    peers = [name for name in RACERS if name != "marglik" and any(name in s for s in runs.values())]
    rows = [
        [problem, *(cell(samplers[name]) if name in samplers else "-" for name in peers)]
        for problem, samplers in runs.items()
    ]
    return markdown(["Problem", *peers], rows)


def calls_table(runs: Runs, nautilus: list[dict]) -> str:
    rows, ratios = [], []
    for record in nautilus:
        if "marglik" not in (samplers := runs.get(record["problem"], {})):
            continue
        ours = our_median(samplers, "calls")
        theirs = short_count(record["calls"]) + ("" if is_right(record) else " (wrong)")
        ratio = f"{ours / record['calls']:.2f}" if ours else "loss"
        rows.append([record["problem"], short_count(ours) if ours else "-", theirs, ratio])
        ratios += [ours / record["calls"]] if ours else []
    if ratios:
        rows.append(["geometric mean", "", "", f"{geometric_mean(ratios):.2f}"])
    return markdown(["Problem", "marglik calls", "nautilus calls", "Ratio"], rows)


def draw(runs: Runs, path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for index, (name, marker) in enumerate(zip(RACERS, "osD^vPX", strict=True)):
        done = [r for samplers in runs.values() for r in samplers.get(name, []) if "log_z" in r]
        if not done:
            continue
        colour = f"C{index}"
        misses = [max(abs(r["log_z"] - r["exact"]), SMALLEST_PLOTTED_ERROR) for r in done]
        faces = [colour if is_right(r) else "none" for r in done]
        times = list(map(seconds, done))
        axes.scatter(times, misses, marker=marker, facecolors=faces, edgecolors=colour)
        axes.plot([], [], marker, color=colour, label=name)
    axes.axhline(0.01, color="0.5", linestyle=":", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="CPU seconds", ylabel="actual error in log Z")
    axes.set_title(
        f"Hollow: over {RIGHT_WITHIN} reported errors out. Compiling is left out.",
        fontsize=10,
    )
    figure.legend(loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
