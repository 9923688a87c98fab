# The sample's classifiers. record/serve.py serves both providers; the keywords need neither.
version: "1.0"

providers:
  local-chat:
    type: openai
    endpoint: http://127.0.0.1:8611/v1
    models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
  local-decisions:
    type: decisions
    endpoint: http://127.0.0.1:8612/v1/systemone
    models: [facebook/bart-large-mnli]

classifiers:
  - name: domain-keywords
    type: heuristic
    axis: domain
    config:
      max_input_chars: 1000
      keywords:
        code: [python, javascript, typescript, sql, regex, function, script, compile, debug,
               refactor, traceback, exception, docker, "git ", bash, endpoint, unit test, "```"]
        reasoning: [prove, solve, calculate, probability, how many, puzzle, equation, estimate,
                    should i, trade-off, pros and cons, step by step, "plan "]
        writing: [draft, rewrite, proofread, translate, summarise, summarize, poem, "a story",
                  essay, email, cover letter, grammar, slogan]
        knowledge: [what is, "what's the", who was, when did, why do, how do, explain,
                    difference between, history of, capital of]
        chat: [hello, "hey ", good morning, thanks, thank you, how are you, i feel, are you,
               your opinion, your favo]

  - name: difficulty-keywords
    type: heuristic
    axis: difficulty
    config:
      max_input_chars: 1000
      keywords:
        hard: [prove, derive, rigorous, distributed, concurren, architecture, design a,
               race condition, deadlock, migration, root cause, trade-off]
        medium: [explain, compare, implement, debug, refactor, review, draft, rewrite, analy,
                 "plan ", why]
        easy: [quick, simple, typo, what is, "what's", who was, how do i, translate, hello, thanks]

  - name: domain-llm
    type: llm
    axis: domain
    only_if_unset: true
    config:
      model: HuggingFaceTB/SmolLM2-1.7B-Instruct
      instructions: |-
        Do not answer the user's message. Name its category, as in these examples.
        "Fix this Perl loop" -> code
        "Who built the Alhambra?" -> knowledge
        "Compose a wedding toast" -> writing
        "Solve 3x + 4 = 19" -> reasoning
        "hi, nice to meet you" -> chat
        "jjjj" -> none
      labels:
        code: write, fix or explain software
        reasoning: maths, logic, planning or a decision
        writing: draft, edit, translate or summarise text
        knowledge: facts, explanations or how-to advice
        chat: small talk, feelings or opinions
        none: no request
      escape: none
      option_order: declared
      logprobs: true
      max_input_chars: 1000
      timeout: 60s
      fallback: domain-keywords

  - name: difficulty-llm
    type: llm
    axis: difficulty
    only_if_unset: true
    config:
      model: HuggingFaceTB/SmolLM2-1.7B-Instruct
      instructions: |-
        Do not answer the user's message. Rate its difficulty, as in these examples.
        "Who built the Alhambra?" -> easy
        "Write a Perl script that removes duplicate photos" -> medium
        "Design and verify a consensus protocol" -> hard
      labels:
        easy: a short, simple request
        medium: takes several steps or some care
        hard: takes an expert and long work
      option_order: declared
      logprobs: true
      max_input_chars: 1000
      timeout: 60s
      fallback: difficulty-keywords

  - name: decisions
    type: decisions
    config:
      model: facebook/bart-large-mnli
      questions:
        domain:
          axis: domain
          type: choice
          labels:
            code: This example is computer programming.
            reasoning: This example is math or logic.
            writing: This example is writing or editing.
            knowledge: This example is general knowledge.
            chat: This example is casual chat.
            none: This example is gibberish.
          escape: none
        difficulty:
          axis: difficulty
          type: score
          levels:
            - easy: This is a simple question.
            - medium: This is a practical task.
            - hard: This is an advanced problem.
      max_input_chars: 1000
      timeout: 60s
