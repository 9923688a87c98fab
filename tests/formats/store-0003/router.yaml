# The classifier that the store's cached replies belong to, under another name.
providers:
  chat: {type: openai, endpoint: "http://upstream.test/v1", models: [small]}
classifiers:
  - {name: renamed, type: llm, config: {model: small, labels: {code: Software., chat: Small talk.}}}
