# yaml-language-server: $schema=config.schema.json
# Every stage of the ladder, with no classifier that makes a call.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]
    light_model: small
  desk:
    type: ollama
    endpoint: http://desk.example:11434/v1
    models: [tiny]

aliases:
  best: {type: pinned, provider: cloud, model: large}
  coder: {force: {domain: [code]}}

classifiers:
  - name: domain-keywords
    type: heuristic
    config:
      keywords:
        code: [function, traceback, compile]
        medical: [diagnosis, dosage]
  - name: difficulty-keywords
    type: heuristic
    axis: difficulty
    config:
      keywords:
        hard: [deadlock, race condition]
  - name: task-keywords
    type: heuristic
    axis: task_type
    config:
      keywords:
        translation: [translate]
        summarisation: [summarise, summarize]

routers:
  - name: rules
    type: policy
    config:
      rules:
        - name: no-medicine
          when: {domain: medical}
          target: {stop: {error: 403, message: Medical questions are not served here.}}
        - {name: hard-code, when: {domain: code, difficulty: hard}, target: best}
        - {name: other-code, when: {domain: code}, provider: desk}
  - name: default
    type: simple
    config: {default_provider: cloud}

routing:
  automatic: {mode: guardrail}
  cache: {ttl: 10m}
  fallback_providers: [desk]

budgets:
  - {dimension: application, value: trial, metric: requests, period: day, limit: 0, action: downgrade}
