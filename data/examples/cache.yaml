# yaml-language-server: $schema=config.schema.json
# The same request from the same caller gets the stored reply, with no call and no classifier.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]

routing:
  cache: {ttl: 10m, max_entries: 5000}

session_affinity: {enabled: false}  # With pins, a repeat is decided by its pin and served from the cache.

routers:
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: small}
