# The weak model answers, and a judge reads each reply before the client does. After two verdicts
# in a row that it is stuck, the session moves to the strong model and stays there.
# Clients name their session in a header such as x-session-id.
#
#   routelab serve --config data/examples/escalation.yaml
providers:
  openai:
    type: openai
    endpoint: https://api.openai.com/v1
    key: ${OPENAI_API_KEY}
    models: [gpt-6-luna, gpt-5.6-terra, gpt-6-sol]

aliases:
  auto: {force: {}}

classifiers:
  - name: stuck
    type: escalation_judge
    config: {model: gpt-5.6-terra}

routers:
  - name: when-stuck
    type: escalation
    config: {judge: stuck, weak: gpt-6-luna, strong: gpt-6-sol, confirmations: 2}

session_affinity: {enabled: false}
