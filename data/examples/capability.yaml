# A judge forecasts whether the weak model will solve the task. The less its rules support the
# task, the surer it has to be: 0.5, then 0.6, then 0.7. An unusable verdict goes to strong.
#
#   routelab route --config data/examples/capability.yaml "Rename this variable everywhere"
providers:
  openai:
    type: openai
    endpoint: https://api.openai.com/v1
    key: ${OPENAI_API_KEY}
    models: [gpt-6-luna, gpt-5.6-terra, gpt-6-sol]

aliases:
  auto:
    force: {}
    # One verdict for each session: by its header, or else by its first message.
    affinity: {trigger: new_session, message_hash_fallback: true}

classifiers:
  - name: forecast
    type: capability_judge
    config: {model: gpt-5.6-terra, recent_turn_window: 4}

routers:
  - name: by-forecast
    type: capability
    config:
      judge: forecast
      weak: gpt-6-luna
      strong: gpt-6-sol
      base_threshold: 0.5
      threshold_step: 0.1

session_affinity: {enabled: false}
