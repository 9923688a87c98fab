# yaml-language-server: $schema=config.schema.json
# What a rule can ask, and where it can send a request. The first match wins.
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

model_catalog:
  - {provider: cloud, model: large, input_modalities: [text, image]}

classifiers:
  - name: titles                  # A signature in the system prompt. A hit ends classification.
    type: heuristic
    config:
      match: {mode: regex, pattern: '(?i)write a short title for this chat'}
      request_kind: title
      decisive: true
  - name: domain
    type: heuristic
    config:
      keywords:
        code: [function, query, compile]
        legal: [lawsuit, liability]
  - name: languages               # Tags add up; they do not compete.
    type: heuristic
    axis: tags
    config:
      keywords:
        sql: [postgres, sqlite]
  - name: shape
    type: capability_detector
    config: {detect: [attachment, long_context], long_context_tokens: 50000}

routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {request_kind: title}, provider: desk}
        - name: pictures          # The first key is about the request, the second about the target.
          when: {capabilities: [attachment], requires_input_modalities: [image]}
          provider: cloud
          model: large
        - {when: {domain: code, tags: [sql]}, provider: desk}
        - name: demanding
          when:
            any:
              - {effort: high}
              - {capabilities: [long_context]}
              - {domain: code, not: {application: playground}}
          provider: cloud
          model: large
        - name: no-legal-advice
          priority: 10            # It is tried first, though it is written last.
          when: {domain: legal}
          target: {stop: {error: 451, message: Ask the legal team.}}
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: small}
