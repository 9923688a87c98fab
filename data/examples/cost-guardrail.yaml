# yaml-language-server: $schema=config.schema.json
# Cheap tasks leave the default model for the provider's light one. Rules still come first.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]
    light_model: small

model_catalog:
  - {provider: cloud, model: large, input_cost_per_mtok: 3, output_cost_per_mtok: 12, tier: premium}
  - {provider: cloud, model: small, input_cost_per_mtok: 0.2, output_cost_per_mtok: 0.8, tier: light}

classifiers:
  - name: tasks                   # Not asked if the caller states a task type.
    type: heuristic
    axis: task_type
    config:
      turn: last
      keywords:
        translation: [translate]
        summarisation: [summarise, summarize]
        coding: [function, traceback]

routers:
  - name: rules
    type: policy
    config:
      ties: most_conditions
      rules:
        - when: {application: contracts, task_type: translation}
          provider: cloud
          model: large
          note: A mistake here costs more than the model does.
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: large}

routing:
  automatic: {mode: guardrail}    # With this section, the model "auto" leaves the choice to the router.

session_affinity: {enabled: false}  # Each turn is routed by its own task.
