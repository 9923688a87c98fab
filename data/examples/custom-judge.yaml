# A judge with your own prompt and JSON Schema picks among any number of targets.
#
#   routelab route --config data/examples/custom-judge.yaml "Why does this deadlock?"
providers:
  openai:
    type: openai
    endpoint: https://api.openai.com/v1
    key: ${OPENAI_API_KEY}
    models: [gpt-6-luna, gpt-5.6-terra, gpt-6-sol]

aliases:
  auto:
    force: {}
    # Judge when the user speaks, and stay put through the tool calls that follow.
    affinity: {trigger: user_turn}

classifiers:
  - name: triage
    type: custom_judge
    config:
      model: gpt-5.6-terra
      prompt: |
        Say how much work the user's newest request is. "lookup" needs one known fact, "routine"
        follows a clear procedure, and "puzzle" has a cause or a design that must be worked out.
      response_schema:
        type: object
        properties:
          why: {type: string}
          work: {type: string, enum: [lookup, routine, puzzle]}
        required: [why, work]
        additionalProperties: false
      selector: /work
      labels: [lookup, routine, puzzle]

routers:
  - name: by-work
    type: custom
    config:
      judge: triage
      targets: {lookup: gpt-6-luna, routine: gpt-5.6-terra, puzzle: gpt-6-sol}
      default_target: puzzle

session_affinity: {enabled: false}
