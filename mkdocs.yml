site_name: valuefn
docs_dir: .
site_dir: build/site
strict: true
exclude_docs: |
  /*
  !/README.md
  !/CHANGELOG.md
  !/LICENSE
  !/docs/
  !/examples/
  __pycache__/
theme:
  name: material
  font: false
plugins:
  - search
  - same-dir
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 2
            show_source: false
            show_root_heading: true
            separate_signature: true
            show_overloads: false
            filters: ["!^_"]
            docstring_options: {warnings: false}
markdown_extensions: [pymdownx.superfences]
nav:
  - Home: README.md
  - docs/choosing.md
  - Finite MDPs: [docs/models.md, docs/solving.md, docs/undiscounted.md, docs/decisions.md]
  - Large MDPs: [docs/large.md, docs/approximate.md, docs/distributed.md]
  - docs/learning.md
  - docs/pomdp.md
  - Control: [docs/linear.md, docs/estimation.md, docs/nonlinear.md]
  - docs/bounds.md
  - Files: [docs/tables.md, docs/files.md, docs/command.md]
  - docs/moving.md
  - docs/reference.md
  - Benchmarks:
      - docs/benchmarks/README.md
      - docs/benchmarks/mdp.md
      - docs/benchmarks/tables.md
      - docs/benchmarks/large.md
      - docs/benchmarks/approximate.md
      - docs/benchmarks/learning.md
      - docs/benchmarks/pomdp.md
      - docs/benchmarks/linear.md
      - docs/benchmarks/nonlinear.md
      - docs/benchmarks/decisions.md
      - docs/benchmarks/growth.md
  - docs/architecture.md
  - CHANGELOG.md
