# Rules on the scores of two classifiers, and what each rule does when one of them fails.
#
#   routelab route --config data/examples/score-predicates.yaml "Drop the staging database"
providers:
  openai:
    type: openai
    endpoint: https://api.openai.com/v1
    key: ${OPENAI_API_KEY}
    models: [gpt-6-luna, gpt-5.6-terra, gpt-6-sol]
  topic-server:
    type: classify
    endpoint: ${TOPIC_SERVER_URL}

aliases:
  auto: {force: {}}
  topic-head: {type: pinned, provider: topic-server}

classifiers:
  - name: risk
    type: llm
    axis: risk
    on_demand: true
    config:
      model: gpt-5.6-terra
      reply: scores
      turn: last
      instructions: Could doing what the user asks destroy something that cannot be restored?
      labels: [harmless, destructive]
  - name: topic
    type: sequence_classifier
    axis: topic
    on_demand: true
    config: {alias: topic-head, turn: last, labels: [chat, code, math]}

routers:
  - name: by-score
    type: policy
    config:
      rules:
        - name: careful
          on_unknown: match # If the risk is not known, assume the worst.
          when:
            score: {classifier: risk, label: destructive, gte: 0.3}
          provider: openai
          model: gpt-6-sol
        - name: small-talk
          on_unknown: no_match # Without it, a failed classifier would make the `not` true.
          when:
            not:
              any:
                - score: {classifier: topic, label: code, gt: 0.2}
                - score: {classifier: topic, label: math, gt: 0.2}
          provider: openai
          model: gpt-6-luna
  - name: default
    type: simple
    config: {default_provider: openai, default_model: gpt-5.6-terra}

session_affinity: {enabled: false}
