# yaml-language-server: $schema=config.schema.json
# Keywords first, and a chat model only for what they miss.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]

classifiers:
  - name: keywords
    type: heuristic
    config:
      keywords:
        code: [function, traceback]
  - name: model
    type: llm
    only_if_unset: true
    config:
      model: small
      labels:
        code: The answer is software, or is about some.
        other: Nothing above fits.
      escape: other               # It leaves "unmatched" on the axis.
      fallback: keywords          # For a call that fails, or a reply that is no label.
      max_input_chars: 2000
      timeout: 5s

routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {domain: code}, provider: cloud, model: large}
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: small}
