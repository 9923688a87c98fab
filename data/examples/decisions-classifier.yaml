# yaml-language-server: $schema=config.schema.json
# A decision model answers three questions in one call, each with its own confidence.
providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    key: ${CLOUD_KEY}
    models: [large, small]
  judge:
    type: decisions
    endpoint: https://judge.example/v1/systemone   # The whole URL.
    key: ${JUDGE_KEY}
    models: [decider]

classifiers:
  - name: triage
    type: decisions
    config:
      model: decider
      questions:
        topic:
          axis: domain
          instructions: What is the message about?
          labels: {code: Software., prose: Writing or editing a text.}
        size:
          axis: difficulty
          type: score
          instructions: How much skill does a good answer take?
          levels: [easy, hard]
        hurry:
          axis: tags
          type: noul
          instructions: Is someone waiting on an outage?
          value: urgent

routers:
  - name: rules
    type: policy
    config:
      rules:
        - {when: {tags: [urgent]}, provider: cloud, model: large}
        - {when: {domain: code, difficulty: hard}, provider: cloud, model: large}
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: small}
