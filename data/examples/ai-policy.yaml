# yaml-language-server: $schema=config.schema.json
# A policy that a person has approved picks the model for each task, and difficulty adjusts it.
#   routelab policy propose --config ai-policy.yaml
#   routelab policy approve --config ai-policy.yaml
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [medium, large, small]

model_catalog:
  - {provider: cloud, model: large, input_cost_per_mtok: 3, output_cost_per_mtok: 12, tier: premium}
  - {provider: cloud, model: small, input_cost_per_mtok: 0.2, output_cost_per_mtok: 0.8, tier: light}
  - {provider: cloud, model: medium, input_cost_per_mtok: 1, output_cost_per_mtok: 4, tier: mid}

classifiers:
  - name: task-keywords
    type: heuristic
    axis: task_type
    config:
      turn: last
      keywords:
        translation: [translate]
        coding: [function, traceback]
        reasoning: [prove, derive]
  - name: task-model
    type: llm
    axis: task_type
    only_if_unset: true
    only_in_ai_mode: true
    config: {model: small, turn: last, max_input_chars: 800, labels: [translation, coding, reasoning, faq]}
  - name: difficulty              # Any classifier will do, with words or with the scores 1 to 10.
    type: heuristic
    axis: difficulty
    config:
      turn: last
      keywords:
        easy: [typo, one line]
        hard: [deadlock, rigorous]

routers:
  - name: default
    type: simple
    config: {default_provider: cloud}

routing:
  automatic: {mode: ai, policy_file: policy.json, confidence_floor: 0.5}

session_affinity: {enabled: false}
