# The settings of Zensical, which builds the site for `make docs`. docs/build_site.py fills `docs_dir`.
site_name: swarmnode
site_description: Fine-tune language models on one computer or many, with no central server.
docs_dir: build/pages
use_directory_urls: false

theme:
  font: false  # the site loads nothing from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # GitHub's anchors

validation:
  invalid_links: true
  invalid_link_anchors: true

nav:
  - Overview: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/fine-tuning.md
      - docs/own-tasks.md
      - docs/answers.md
      - docs/python.md
      - docs/results.md
      - docs/reward-functions.md
      - docs/environments.md
      - docs/servers.md
      - docs/team.md
      - docs/join-a-swarm.md
      - docs/start-a-swarm.md
      - docs/teaching.md
      - docs/archive.md
      - docs/dashboard.md
      - docs/simulation.md
      - docs/recipes.md
      - docs/troubleshooting.md
  - Reference:
      - docs/commands.md
      - docs/settings.md
      - docs/home.md
      - docs/tasks.md
      - docs/benchmarks.md
      - docs/performance.md
      - docs/glossary.md
  - How it works:
      - docs/learning.md
      - docs/guards.md
      - docs/security.md
      - docs/network.md
      - docs/architecture.md
  - Specification:
      - protocol/README.md
      - protocol/answers.md
      - protocol/task-files.md
      - protocol/environments.md
      - protocol/generators.md
  - Project:
      - CONTRIBUTING.md
      - CHANGELOG.md
