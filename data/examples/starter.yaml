# A first router: keywords, a model for what they miss, and two rules.
#   routelab check --config router.yaml
#   routelab route --config router.yaml "Why does this function raise?"
providers:
  main:
    type: openai                  # Or anthropic, or ollama.
    endpoint: ${OPENAI_BASE_URL}  # The root of the API, ending in /v1.
    key: ${OPENAI_API_KEY}
    models: [gpt-6-luna, gpt-6-sol]

aliases:
  auto: {force: {}}               # A client that asks for this model is routed by the rules.
  cheap: {type: pinned, provider: main, model: gpt-6-luna}
  strong: {type: pinned, provider: main, model: gpt-6-sol}

classifiers:
  - name: domain-keywords
    type: heuristic
    axis: domain
    config:
      keywords:
        code: [function, traceback, compile, refactor, unit test]
        reasoning: [prove, probability, trade-off, step by step]
  - name: domain-llm
    type: llm
    axis: domain
    only_if_unset: true           # It is paid for only when no keyword was found.
    config:
      alias: cheap
      labels:
        code: Write, fix or explain software.
        reasoning: Maths, logic, planning or a hard decision.
        general: Anything else.
      escape: general
      fallback: domain-keywords

routers:
  - name: by-domain
    type: policy
    config:
      rules:
        - {when: {domain: code}, target: strong}
        - {when: {domain: reasoning}, target: strong}
  - name: default
    type: simple
    config: {default_provider: main, default_model: gpt-6-luna}

storage:
  path: data/routelab.db
  capture_content: true           # Prompts are stored, so that they can be labelled and trained on.
