"""What `marglik occam` says about the example."""

from typing import Any

import numpy as np

from marglik.occam import murray
from marglik.occam.recovery import recovery_blocks, shown
from marglik.occam.table import EvidenceTable
from marglik.text.blocks import Table, as_text

FAMILIES = {"H": murray.H_MODELS, "M": murray.M_MODELS}
RECOVERY_FIELDS = ("rate", "margin", "log_bayes_factor")


def as_document(table: EvidenceTable) -> dict[str, Any]:
    return {
        "models": _models(table),
        "marked": _marked(table),
        "recovery": {family: _recovery(table, names) for family, names in FAMILIES.items()},
        "warnings": [
            {"code": c.code, "cause": c.cause, "remedy": c.remedy} for c in table.warnings
        ],
    }


def as_summary(table: EvidenceTable) -> str:
    models = [
        [
            row["name"],
            shown(row["entropy"], row["entropy_error"]),
            "" if row["wins"] is None else f"{row['wins']:g}",
            f"{row['distance_from_uniform']:.3f}",
            f"{row['separable_probability']:.3f}",
            f"{row['largest_relative_error']:.1g}",
        ]
        for row in _models(table)
    ]
    marked = [
        [
            f"({row['letter']}) {row['labeling']}",
            *(f"{row['evidence'][name]:.3g}" for name in murray.H_MODELS),
            ", ".join(row["best"]),
        ]
        for row in _marked(table)
    ]
    return as_text(
        [
            Table(["model", "entropy (bits)", "wins", "from H0", "separable", "error"], models),
            "wins: data sets won among H0 to H3, or among M0 to M3. from H0: total variation "
            f"distance. separable: probability of the {murray.separable().sum()} labelings that a "
            "straight line splits. error: the largest relative standard error. eight is uniform "
            "over (a) to (h), and count over the number of +1s.",
            Table(["data set", *murray.H_MODELS, "best"], marked, left=(0, 5)),
            *recovery_blocks(murray.select(table, murray.H_MODELS).recovery),
            *(caveat.cause for caveat in murray.select(table, murray.H_MODELS).warnings),
        ]
    )


def _models(table: EvidenceTable) -> list[dict[str, Any]]:
    wins = murray.select(table, murray.H_MODELS).wins | murray.select(table, murray.M_MODELS).wins
    entropy, entropy_error = table.entropy, table.entropy_error
    return [
        {
            "name": name,
            "entropy": entropy[name],
            "entropy_error": entropy_error[name],
            "wins": wins.get(name),
            "distance_from_uniform": np.abs(evidence - table.evidence["H0"]).sum() / 2,
            "separable_probability": evidence[murray.separable()].sum(),
            "largest_relative_error": table.relative_error[name].max(),
        }
        for name, evidence in table.evidence.items()
    ]


def _marked(table: EvidenceTable) -> list[dict[str, Any]]:
    return [
        {
            "letter": letter,
            "labeling": murray.MARKED[letter],
            "evidence": {name: values[row] for name, values in table.evidence.items()},
            "best": murray.winners(table, row),
        }
        for letter, row in murray.marked_rows().items()
    ]


def _recovery(table: EvidenceTable, names: tuple[str, ...]) -> dict[str, Any]:
    recovery = murray.select(table, names).recovery
    fields = [field + suffix for field in RECOVERY_FIELDS for suffix in ("", "_error")]
    return {field: getattr(recovery, field).to_dict("index") for field in fields}
