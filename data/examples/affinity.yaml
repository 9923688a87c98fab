# yaml-language-server: $schema=config.schema.json
# A conversation stays with the model that first answered it, whose prompt cache is warm.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]
    cache_ttl: 1h                 # For its pins, in place of default_ttl.
  desk:
    type: ollama
    endpoint: http://desk.example:11434/v1
    models: [tiny]

aliases:
  anyone:
    type: group
    members: [{provider: cloud, model: small}, {provider: desk}]
  titler: {force: {}, request_kind: title}

session_affinity:
  header: X-Conversation          # Without it, the opening of the conversation identifies it.
  default_ttl: 12h
  no_pin: [title]

routers:
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: small}
