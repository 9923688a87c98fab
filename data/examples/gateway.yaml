# yaml-language-server: $schema=config.schema.json
# A gateway to two providers of different formats, which records what it will later learn from.
#
#   routelab serve --config data/examples/gateway.yaml
providers:
  openai:
    type: openai
    endpoint: https://api.openai.com/v1
    key: ${OPENAI_API_KEY}
    models: [gpt-5.6-terra, gpt-6-luna]
    retry_max: 1
  anthropic:
    type: anthropic
    endpoint: https://api.anthropic.com
    key: ${ANTHROPIC_API_KEY}
    models: [claude-sonnet-5-6]
    timeout: 5m                   # For a whole reply, or for a silence inside a stream.

aliases:
  auto: {force: {}}

classifiers:
  - name: keywords
    type: heuristic
    axis: domain
    config:
      keywords: {code: [function, traceback, compile, refactor]}
  - name: candidate
    type: llm
    axis: domain
    shadow: 0.1                   # It sees a tenth of the requests, after they are answered.
    config:
      model: gpt-6-luna
      labels: {code: "Write, fix or explain software.", general: Anything else.}
      escape: general

routers:
  - name: by-domain
    type: policy
    config:
      rules:
        - {when: {domain: code}, provider: anthropic}
  - name: default
    type: simple
    config: {default_provider: openai}

routing:
  fallback_providers: [openai, anthropic]

budgets:
  - {name: guard, period: day, metric: requests, limit: 20000, action: block}

storage:
  capture_content: true
  content_ttl: 720h               # Labelled prompts stay.

# Any address but loopback needs client keys, and /admin needs a key of its own.
# server: {client_keys: {ci: "${CI_KEY}"}}
# admin: {key: "${ADMIN_KEY}"}
