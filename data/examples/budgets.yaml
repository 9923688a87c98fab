# yaml-language-server: $schema=config.schema.json
# Caps by UTC day or month. One that is used up outranks even a request that names its model.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]
    light_model: small            # What a downgrade moves to.

model_catalog:
  - {provider: cloud, model: large, input_cost_per_mtok: 3, output_cost_per_mtok: 12, tier: premium}
  - {provider: cloud, model: small, input_cost_per_mtok: 0.2, output_cost_per_mtok: 0.8, tier: light}

budgets:
  - {name: warning, limit: 300}   # The default action is alert, which changes no route.
  - {name: ceiling, limit: 500, action: block}
  - {dimension: application, value: support, period: day, limit: 5, action: downgrade}
  - {dimension: user, value: guest, period: day, metric: requests, limit: 2, action: block}

routers:
  - name: default
    type: simple
    config: {default_provider: cloud}
