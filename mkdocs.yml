site_name: Paceline
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/site_hooks.py]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
plugins: [search]
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true}}]
nav:
  - Overview: index.md
  - tutorial.md
  - Training:
      - tables.md
      - decisions.md
      - forecasting.md
      - text.md
      - spans.md
      - images.md
      - documents.md
      - language.md
      - pretrained.md
      - tuning.md
      - python.md
      - own-model.md
      - pipeline-config.md
  - After training: [shipping.md, production.md, drift.md]
  - Reference:
      - commands.md
      - config.md
      - api.md
      - data-files.md
      - reliability.md
      - devices.md
      - performance.md
      - CHANGELOG.md
  - Development: [architecture.md, CONTRIBUTING.md]
