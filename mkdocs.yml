# `make docs` copies the pages to docs_dir, and builds the site.
site_name: marglik
docs_dir: build/pages
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another host.
validation:
  links:
    anchors: warn
    unrecognized_links: ignore
nav:
  - README.md
  - Tasks:
      - docs/guide.md
      - docs/priors.md
      - docs/why-a-model-won.md
      - docs/predictions.md
      - docs/hierarchical-models.md
      - docs/atoms.md
      - docs/costly-models.md
      - docs/other-tools.md
      - docs/coming-from.md
  - Commands:
      - docs/command-line.md
      - docs/tables.md
      - docs/curves.md
      - docs/regression.md
      - docs/mixed-models.md
      - docs/default-bayes-factors.md
      - docs/factors.md
      - docs/mixtures.md
      - docs/peaks.md
      - docs/changepoints.md
      - docs/occam.md
  - Reference:
      - docs/api.md
      - docs/warnings.md
      - docs/file-formats.md
      - CHANGELOG.md
  - Method:
      - docs/how-it-works.md
      - docs/benchmarks.md
      - docs/architecture.md
