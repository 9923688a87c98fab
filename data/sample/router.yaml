# The sample's gateway. Keywords and a paid decision model classify every new conversation, and
# two other classifiers run in its shadow. The prices and the `cloud` provider are made up.
# record/serve.py serves the classifiers' models.
version: "1.0"

providers:
  cloud:
    type: openai
    endpoint: https://cloud.example/v1
    models: [small, medium, large]
  decider:
    type: decisions
    endpoint: http://127.0.0.1:8612/v1/systemone
    models: [three-encoders, one-encoder]
  chat:
    type: openai
    endpoint: http://127.0.0.1:8611/v1
    models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]

model_catalog:
  - {provider: cloud, model: small, input_cost_per_mtok: 0.1, output_cost_per_mtok: 0.4}
  - {provider: cloud, model: medium, input_cost_per_mtok: 0.4, output_cost_per_mtok: 1.6}
  - {provider: cloud, model: large, input_cost_per_mtok: 2, output_cost_per_mtok: 10}
  - {provider: decider, model: three-encoders, input_cost_per_mtok: 3, output_cost_per_mtok: 0}
  - {provider: decider, model: one-encoder, input_cost_per_mtok: 0.5, output_cost_per_mtok: 0}
  - provider: chat
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    input_cost_per_mtok: 0.2
    output_cost_per_mtok: 0.8

aliases:
  auto: {force: {}}
  cheap: {type: pinned, provider: cloud, model: small}
  standard: {type: pinned, provider: cloud, model: medium}
  strong: {type: pinned, provider: cloud, model: large}

routers:
  - name: rules
    type: policy
    config:
      rules:
        - {name: small-talk, when: {domain: chat}, target: cheap}
        - {name: hard, when: {difficulty: hard}, target: strong}
        - {name: real-code, when: {domain: code, difficulty: medium}, target: strong}
        - {name: other-code, when: {domain: code}, target: standard}
        - {name: reasoning, when: {domain: reasoning}, target: standard}
        - {name: easy, when: {difficulty: easy}, target: cheap}
  - name: default
    type: simple
    config: {default_provider: cloud, default_model: medium}

storage:
  path: data/demo.db
  capture_content: true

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

  - name: decisions
    type: decisions
    config:
      model: three-encoders
      questions:
        domain:
          axis: domain
          labels:
            code: write, fix or explain software
            reasoning: maths, logic, planning or a decision
            writing: draft, edit, translate or summarise text
            knowledge: facts, explanations or how-to advice
            chat: small talk, feelings or opinions
            none: no request, or none of these
          escape: none
        difficulty:
          axis: difficulty
          type: score
          levels:
            - easy: a short, simple request
            - medium: takes several steps or some care
            - hard: takes an expert and long work
      max_input_chars: 600
      timeout: 30s
      fallback: domain-keywords

  - name: decisions-mini
    type: decisions
    shadow: 1.0
    config:
      model: one-encoder
      questions:
        domain:
          axis: domain
          labels:
            code: write, fix or explain software
            reasoning: maths, logic, planning or a decision
            writing: draft, edit, translate or summarise text
            knowledge: facts, explanations or how-to advice
            chat: small talk, feelings or opinions
            none: no request, or none of these
          escape: none
        difficulty:
          axis: difficulty
          type: score
          levels:
            - easy: a short, simple request
            - medium: takes several steps or some care
            - hard: takes an expert and long work
      max_input_chars: 600
      timeout: 30s

  - name: domain-llm
    type: llm
    axis: domain
    shadow: 0.4
    config:
      model: HuggingFaceTB/SmolLM2-1.7B-Instruct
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
      max_input_chars: 300
      timeout: 300s
      instructions: |-
        Each message, in any language, is labelled with its category.

        Message: how do I reverse a list in ruby
        Category: code

        Message: need a note to my neighbour about their dog barking, friendly
        Category: writing

        Message: ¿cuánto es el 15% de 240?
        Category: reasoning

        Message: who built the Alhambra
        Category: knowledge

        Message: I got the flat!!! moving in on Saturday
        Category: chat

        Message: Wie lösche ich einen Branch in git?
        Category: code

        Message: Does the series 1/(n log n) converge? Prove it.
        Category: reasoning

        Message: asdfgh
        Category: none

        Message: お礼のメールを書いてください
        Category: writing

        Message: what's your favourite animal
        Category: chat

        Message: my unity player falls through the floor when it moves fast
        Category: code

        Message: Should I lease at 310 a month or buy for 19,000 if I keep cars six years?
        Category: reasoning

        Message: Почему небо голубое?
        Category: knowledge

        Message: is it "fewer" or "less" here: we had less complaints
        Category: writing

        Message: ciao, come stai oggi?
        Category: chat

        Message: excel formula to count the non-empty cells in a column
        Category: code

        Message: sunset over a pier, oil painting, soft light
        Category: none

        Message: Three boxes, all labelled wrong. How many do I open to fix the labels?
        Category: reasoning

        Message: text to tell my sister I can't make dinner
        Category: writing

        Message: My tomato leaves are going yellow from the bottom. What could it be?
        Category: knowledge

        Message: run the tests and fix what fails
        Category: code

        Message: I think winter is the best season and I will not be argued with
        Category: chat

        Message: plan a four week revision timetable for five exams, ten hours a week
        Category: reasoning

        Message: Escreva um slogan para a minha padaria
        Category: writing

        Message: 这个报错是什么意思 KeyError: 'id'
        Category: code

        Message: Sent from my phone
        Category: none

        Message: find the inverse of [[2,1],[5,3]]
        Category: reasoning

        Message: summarise these notes for the board: sales flat, two hires, lease ends in May
        Category: writing
