# A classifier signal and a decision in Semantic Router's format, which --config reads as it is.
#
#   routelab config convert data/examples/semantic-router.yaml
version: v0.3
providers:
  defaults: {default_model: hosted}
  models:
    - name: hosted
      provider_model_id: gpt-5.6-terra
      backend_refs:
        - {name: openai, base_url: "https://api.openai.com/v1", api_key_env: OPENAI_API_KEY}
    - name: in-house
      provider_model_id: qwen3-8b
      backend_refs:
        - {name: vllm, endpoint: "vllm.example.com:8000"}
global:
  model_catalog:
    external:
      - name: screener
        model_role: classification
        llm_model_name: qwen3-8b
        llm_endpoint: {address: vllm.example.com, port: 8000}
        access_key: ${SCREENER_KEY}
routing:
  signals:
    classifiers:
      - name: privacy
        type: llm
        model: screener
        labels: [PUBLIC, PERSONAL]
        instructions: Choose PERSONAL if the message tells of someone's health, money or address.
  decisions:
    - name: keep-in-house
      priority: 100
      rules:
        operator: AND
        on_unknown: match
        conditions:
          - {type: classifier, name: privacy, label: PERSONAL, predicate: {gte: 0.4}}
      modelRefs: [{model: in-house}]
