# yaml-language-server: $schema=config.schema.json
# Guardrails run in order before anything is classified, and the provider gets what they leave.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]

guardrails:
  pre:
    - {name: pace, type: rate_limit, config: {per_minute: 120}}
    - name: no-private-keys
      type: prompt_rewrite
      config: {match: 'BEGIN \w+ PRIVATE KEY', mode: regex, action: block, where: [all]}
    - name: drop-editor-notes     # Else the word "function" in a note would count as code.
      type: prompt_rewrite
      config: {match: 'Open file:', mode: line_prefix, action: strip_paragraph, where: [messages]}
    - {name: house-style, type: system_prompt, config: {prompt: Answer in British English.}}
    - {name: reroute, type: unpin, config: {match: '#reroute', strip: true}}

classifiers:
  - name: keywords
    type: heuristic
    config:
      keywords:
        code: [function, traceback]

routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {domain: code}, provider: cloud, model: large}
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: small}
