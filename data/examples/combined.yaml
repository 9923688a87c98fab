# yaml-language-server: $schema=config.schema.json
# A free classifier, then a decision model, under a budget, with a predicate on confidence.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]
    light_model: small
  judge:
    type: decisions
    endpoint: https://judge.example/v1/systemone   # The whole URL.
    key: ${JUDGE_KEY}
    models: [decider]

model_catalog:
  - {provider: cloud, model: large, input_cost_per_mtok: 3, output_cost_per_mtok: 12, tier: premium}
  - {provider: cloud, model: small, input_cost_per_mtok: 0.2, output_cost_per_mtok: 0.8, tier: light}
  - {provider: judge, model: decider, input_cost_per_mtok: 0.05, output_cost_per_mtok: 0}

classifiers:
  # After `routelab train --out models/domain`, uncomment this. It declines when it is unsure.
  # - {name: local, type: local, axis: domain, config: {model_path: models/domain}}
  - name: keywords
    type: heuristic
    config:
      threshold: 0.6              # One keyword gives 0.5, so it takes two.
      keywords:
        code: [python, function, traceback]
        chat: [hello, thanks, good morning]
  - name: decider
    type: decisions
    only_if_unset: true
    config:
      model: decider
      questions:
        domain:
          axis: domain
          labels: {code: Software., chat: Small talk.}

routers:
  - name: rules
    type: policy
    config:
      rules:
        - {name: code, when: {domain: code}, provider: cloud, model: large}
        - name: surely-chat       # Only a sure verdict may send a request to the small model.
          when: {domain: chat, confidence: {domain: {gte: 0.65}}}
          provider: cloud
          model: small
  - name: default
    type: simple
    config: {default_provider: cloud}

budgets:
  - {period: day, limit: 20, action: downgrade}   # The decision model's calls count too.
  - {period: day, limit: 30, action: block}
