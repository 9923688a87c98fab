# yaml-language-server: $schema=config.schema.json
# Where a request goes when its provider fails, and what happens to a model that is not declared.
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
  spare:
    type: anthropic
    endpoint: https://spare.example
    key: ${SPARE_KEY}
    models: [reserve]
    enabled: false                # Rules and fallbacks that lead here are skipped.

routing:
  fallback_providers: [desk, spare]
  fallback_scope: same-provider   # Then the provider's first model. Or cross-provider, or none.
  pass_through: true              # "cloud/brand-new" is served as it is. Otherwise it gets 400.

routers:
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: small}
