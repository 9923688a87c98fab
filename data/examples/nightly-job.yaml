# `routelab nightly` runs this for yesterday's traffic. Paths start from this file's folder.
store: data/routelab.db
out: reports
timezone: UTC

# What is new in these is added first. routelab's own gateway writes to the store directly.
imports: []
#  - logs/*.jsonl
#  - {files: arbiter.db, config: router.yaml}

# Paid calls on a random sample of the night, so that classifiers can be compared on it.
# run: {config: router.yaml, classifiers: [domain-llm], sample: 200, max_cost: 1.00}

# Those in notebooks/ by name, any other by path. To set parameters: `- calibration: {bins: 15}`.
notebooks:
  - compare
  - calibration
  - browse

# retrain: {model: models/domain, teachers: [domain-llm]}
# webhook: {url: "${ROUTELAB_WEBHOOK}"}
