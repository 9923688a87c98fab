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
  - name: title-calls             # Apps ask for titles and tags by quoting the chat.
    type: heuristic
    config:
      request_kind: title
      decisive: true
      where: [system, input]
      match:
        - "Generate a title for this conversation"            # OpenCode
        - "Provide a concise, 5-word-or-less title"           # LibreChat
        - "Given the following... please reply with a"        # Continue
        - "You are an expert in crafting pithy titles"        # Copilot
        - "Please write a 5-10 word title for the following"  # Claude Code, as is the next
        - {mode: regex, pattern: '^(.*\n){0,4}(Generate a concise, sentence-case title|Analyze if this message indicates a new conversation topic)'}
        - {mode: regex, pattern: '^### Task:(?s:.*)</chat_history>'}  # Open WebUI
        - mode: regex             # Other apps: "Write a short title for the following chat".
          pattern: '(?i)^(.{0,100}\. )?(please )?(generate|create|write|suggest|provide) an? ((very|short|concise|brief|descriptive|[\d-]+|words?)[, -]+)*title\b[^.\n]{0,60} (conversation|chat)( history)?( below| in |[.,:\n]|$)'
  - name: summary-calls
    type: heuristic
    config:
      request_kind: summary
      decisive: true
      where: [system, input]
      match:
        - {mode: regex, pattern: '^(.*\n){0,4}You are a helpful AI assistant tasked with summarizing conversations'}
        - {mode: regex, pattern: '(?i)^(please )?summari[sz]e (this|the following|the) (conversation|chat)( history)?( below| so far| in |[.,:\n])'}
  - name: domain-keywords
    type: heuristic
    axis: domain
    config:
      words:                      # Whole words. `keywords` would also find "prove" in "improve".
        code: [function, functions, traceback, compile, compiler, refactor, refactoring, unit test, unit tests]
        reasoning: [prove, probability, trade-off, trade-offs, step by step]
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
        - {when: {request_kind: title}, target: cheap}
        - {when: {request_kind: summary}, target: cheap}
        - {when: {domain: code}, target: strong}
        - {when: {domain: reasoning}, target: strong}
  - name: default
    type: simple
    config: {default_provider: main, default_model: gpt-6-luna}

session_affinity:
  no_pin: [title, summary]        # A conversation stays with its model. Side calls are no conversation.

storage:
  path: data/routelab.db
  capture_content: true           # Prompts are stored, so that they can be labelled and trained on.
