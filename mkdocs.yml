# `make docs` builds the manual as a site. Paths under nav are relative to this file; docs/site_hooks.py arranges that.
site_name: rlcore
site_description: Reinforcement-learning policies that still work when the physics differ from the simulator's
site_dir: build/site
use_directory_urls: false
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false # Material's default fonts come from Google's servers
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null # the docstrings are plain Markdown
            filters: public
            heading_level: 3
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - Start here:
      - docs/tutorial.md
      - docs/concepts.md
  - How to:
      - docs/environments.md
      - docs/robots.md
      - docs/fitting.md
      - docs/actuators.md
      - docs/training.md
      - docs/speed.md
      - docs/devices.md
      - docs/evaluating.md
      - docs/failures.md
      - docs/other-policies.md
      - docs/exporting.md
      - docs/diagnosing.md
      - docs/studies.md
      - docs/clusters.md
      - docs/runs.md
      - docs/sharing.md
      - docs/operating.md
      - mlflow/README.md
      - docs/reward-nets.md
      - docs/notebooks.md
      - docs/extending.md
  - Reference:
      - docs/config.md
      - docs/parameters.md
      - docs/simulators.md
      - docs/terms.md
      - docs/curricula.md
      - Learners:
          - docs/learners/ppo.md
          - docs/learners/sac.md
          - docs/learners/reinforce.md
          - docs/learners/zero-order.md
          - docs/learners/dqn.md
          - docs/learners/sb3.md
      - docs/logs.md
      - docs/results.md
      - docs/policy-formats.md
      - docs/reward-formats.md
      - docs/metrics.md
      - docs/run-folder.md
      - docs/api.md
  - The project:
      - docs/benchmarks.md
      - docs/architecture.md
      - CHANGELOG.md
