# yaml-language-server: $schema=config.schema.json
# The three shapes of alias. A client asks for one as it would for a model.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]
  desk:
    type: ollama
    endpoint: http://desk.example:11434/v1
    models: [tiny]

aliases:
  best: {type: pinned, provider: cloud, model: large}
  thrifty:                        # The members that are not selected are the fallbacks.
    type: group
    select: cheapest_output       # Or random, ordered, cheapest_input or fastest.
    members:
      - {provider: cloud, model: small}
      - {provider: desk, model: tiny}
  coder:                          # It sets the domain, and the rules still decide.
    force: {domain: [code]}
  helper:                         # It says what its requests are.
    force: {}
    request_kind: subagent

model_catalog:                    # Add model_catalog_file for one made by `routelab catalog convert`.
  - {provider: cloud, model: small, input_cost_per_mtok: 0.2, output_cost_per_mtok: 0.8}
  - {provider: desk, model: tiny, input_cost_per_mtok: 0, output_cost_per_mtok: 0}

routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {request_kind: subagent}, target: thrifty}
        - {when: {domain: code}, target: best}
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: small}
