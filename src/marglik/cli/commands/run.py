"""`marglik run`: compare the models that Python files define."""

from typing import Annotated

import typer

from marglik.cli.loading import quick_imports
from marglik.cli.options.shared import RunOptions, comparing
from marglik.errors import InputError


@comparing(predicts=True)
def run(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE.py[:NAME]",
            help="Python files that define marglik.Model objects. NAME picks a model, a dict or "
            "list of models, or a function that returns them; separate several with commas.",
            show_default=False,
        ),
    ],
    model_prior: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=WEIGHT",
            help="A model's prior weight; repeat for others. Those not given have weight 1.",
        ),
    ] = None,
    *,
    run: RunOptions,
) -> None:
    """Compute the evidence for the models in a Python file, and compare them."""
    with quick_imports():
        from marglik.cli.model_file import load_models

    weights = dict(map(_weight, model_prior or ()))
    models = load_models(files)
    run.finish(run.compare(models, dict.fromkeys(models, 1.0) | weights))


def _weight(text: str) -> tuple[str, float]:
    name, _, weight = text.rpartition("=")
    try:
        return name.strip(), float(weight)
    except ValueError:
        raise InputError(
            f"--model-prior takes NAME=WEIGHT, such as line=3, not {text!r}."
        ) from None
